//! Requests to the kernel over routing netlink.

use std::io;

use futures_util::StreamExt;
use rtnetlink::Handle;
use rtnetlink::packet_core::{
    NLM_F_ACK, NLM_F_DUMP, NLM_F_REQUEST, NetlinkMessage, NetlinkPayload,
};
use rtnetlink::packet_route::RouteNetlinkMessage as Message;

use crate::error::{During, Error};

/// A connection serves one dump at a time, so each task makes its own.
pub(crate) struct Netlink(Handle);

impl Netlink {
    pub(crate) fn connect() -> Result<Self, Error> {
        let (connection, handle, _) = rtnetlink::new_connection().during("open netlink")?;
        tokio::spawn(connection);
        Ok(Self(handle))
    }

    /// Sends `message` and collects the replies.
    pub(crate) async fn request(&self, message: Message, flags: u16) -> io::Result<Vec<Message>> {
        let mut request = NetlinkMessage::from(message);
        let acknowledge = if flags == NLM_F_DUMP { 0 } else { NLM_F_ACK };
        request.header.flags = NLM_F_REQUEST | acknowledge | flags;
        let mut responses = self.0.clone().request(request).map_err(io::Error::other)?;
        let mut replies = Vec::new();
        while let Some(response) = responses.next().await {
            match response.payload {
                NetlinkPayload::InnerMessage(reply) => replies.push(reply),
                NetlinkPayload::Error(error) if error.code.is_some() => return Err(error.to_io()),
                _ => {}
            }
        }
        Ok(replies)
    }

    /// Lists one of the kernel's tables, keeping the entries that `parse` accepts.
    pub(super) async fn dump<T>(
        &self,
        request: Message,
        parse: fn(Message) -> Option<T>,
    ) -> Result<Vec<T>, Error> {
        let replies = self.request(request, NLM_F_DUMP).await.during("read the host's network")?;
        Ok(replies.into_iter().filter_map(parse).collect())
    }
}
