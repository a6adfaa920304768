//! Requests to the kernel over routing netlink.

use std::io;

use futures_util::StreamExt;
use rtnetlink::packet_core::{
    NLM_F_ACK, NLM_F_CREATE, NLM_F_DUMP, NLM_F_EXCL, NLM_F_REQUEST, NetlinkMessage, NetlinkPayload,
};
use rtnetlink::packet_route::RouteNetlinkMessage as Message;
use rtnetlink::packet_route::link::LinkMessage;
use rtnetlink::{Handle, LinkUnspec};
use vswitch_packet::Mac;

use super::link::{self, Link, LinkKind};
use super::tc::{Direction, redirections_of_others};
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

    pub(crate) async fn links(&self) -> Result<Vec<Link>, Error> {
        let mut links = self.dump(Message::GetLink(LinkMessage::default()), Link::parse).await?;
        for link in &mut links {
            self.read_filters(link).await?;
        }
        Ok(links)
    }

    pub(crate) async fn link(&self, index: u32) -> Result<Option<Link>, Error> {
        self.find_link(LinkUnspec::new_with_index(index).build()).await
    }

    pub(crate) async fn link_named(&self, name: &str) -> Result<Option<Link>, Error> {
        self.find_link(LinkUnspec::new_with_name(name).build()).await
    }

    /// The link, and how many frames it has lost on the way in.
    pub(crate) async fn link_with_losses(&self, index: u32) -> Result<(Link, u64), Error> {
        let message = self.describe(LinkUnspec::new_with_index(index).build()).await?;
        let losses = message.as_ref().and_then(link::receive_losses);
        message.and_then(Link::parse).zip(losses).ok_or(Error::NoDevice)
    }

    async fn find_link(&self, pattern: LinkMessage) -> Result<Option<Link>, Error> {
        let Some(mut link) = self.describe(pattern).await?.and_then(Link::parse) else {
            return Ok(None);
        };
        self.read_filters(&mut link).await?;
        Ok(Some(link))
    }

    async fn describe(&self, pattern: LinkMessage) -> Result<Option<Message>, Error> {
        match self.request(Message::GetLink(pattern), 0).await.during("look the device up") {
            Err(Error::NoDevice) => Ok(None),
            replies => Ok(replies?.into_iter().next()),
        }
    }

    async fn read_filters(&self, link: &mut Link) -> Result<(), Error> {
        if link.kind == LinkKind::Veth {
            let filters = self.filters(link.index, Direction::Ingress).await;
            link.ingress_filters = redirections_of_others(&filters.during("list tc filters")?);
        }
        Ok(())
    }

    pub(crate) async fn add_link(&self, link: LinkMessage) -> io::Result<()> {
        self.request(Message::NewLink(link), NLM_F_CREATE | NLM_F_EXCL).await.map(drop)
    }

    pub(crate) async fn delete_link(&self, index: u32) -> Result<(), Error> {
        let link = LinkUnspec::new_with_index(index).build();
        self.request(Message::DelLink(link), 0).await.map(drop).during("delete the device")
    }

    pub(crate) async fn set_link(&self, settings: LinkMessage) -> io::Result<()> {
        self.request(Message::SetLink(settings), 0).await.map(drop)
    }

    pub(crate) async fn set_mtu(&self, index: u32, mtu: u32) -> Result<(), Error> {
        let settings = LinkUnspec::new_with_index(index).mtu(mtu);
        self.set_link(settings.build()).await.during("give the device that MTU")
    }

    pub(crate) async fn set_mac(&self, index: u32, mac: Mac) -> Result<(), Error> {
        let settings = LinkUnspec::new_with_index(index).address(mac.0.into());
        self.set_link(settings.build()).await.during("give the device that Ethernet address")
    }
}
