//! Reading and changing links.

use std::io;

use rtnetlink::LinkUnspec;
use rtnetlink::packet_core::{NLM_F_CREATE, NLM_F_EXCL};
use rtnetlink::packet_route::RouteNetlinkMessage as Message;
use rtnetlink::packet_route::link::LinkMessage;
use vswitch_packet::Mac;

use super::link::{self, Link, LinkKind};
use super::netlink::Netlink;
use super::tc::{Direction, redirections_of_others};
use crate::error::{During, Error};

impl Netlink {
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
