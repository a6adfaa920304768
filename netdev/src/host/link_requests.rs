//! Reading and changing links.

use std::io;

use rtnetlink::packet_core::{NLM_F_CREATE, NLM_F_EXCL};
use rtnetlink::packet_route::RouteNetlinkMessage as Message;
use rtnetlink::packet_route::link::{
    AfSpecInet6, AfSpecUnspec, In6AddrGenMode, InfoKind, LinkAttribute, LinkMessage,
};
use rtnetlink::{LinkMessageBuilder, LinkUnspec};
use vswitch_packet::Mac;

use super::link::{Link, LinkKind, Losses};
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

    /// The link, and how many frames it has lost.
    pub(crate) async fn link_with_losses(&self, index: u32) -> Result<(Link, Losses), Error> {
        let message = self.describe(LinkUnspec::new_with_index(index).build()).await?;
        let losses = message.as_ref().and_then(Losses::parse);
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
        if link.kind != LinkKind::NotEthernet {
            let filters = self.filters(link.index, Direction::Egress).await;
            link.is_shaped |= redirections_of_others(&filters.during("list tc filters")?).is_some();
        }
        Ok(())
    }

    pub(crate) async fn add_link(&self, link: LinkMessage) -> io::Result<()> {
        self.request(Message::NewLink(link), NLM_F_CREATE | NLM_F_EXCL).await.map(drop)
    }

    /// Returns the device's index.
    pub(crate) async fn find_or_add_ifb(&self, name: &str) -> Result<u32, Error> {
        let ifb = LinkMessageBuilder::<LinkUnspec>::new_with_info_kind(InfoKind::Ifb).name(name);
        self.find_or_add_link(name, ifb.build(), "create an ifb device").await
    }

    /// Returns the index of the device `name`, which `link` makes if there is none.
    pub(crate) async fn find_or_add_link(
        &self,
        name: &str,
        link: LinkMessage,
        action: &'static str,
    ) -> Result<u32, Error> {
        match self.add_link(link).await {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            result => result.during(action)?,
        }
        Ok(self.link_named(name).await?.ok_or(Error::NoDevice)?.index)
    }

    /// Keeps the host from giving the device an IPv6 address. That fails only if it has no IPv6.
    pub(crate) async fn forbid_addresses(&self, index: u32) {
        let mode = AfSpecUnspec::Inet6(vec![AfSpecInet6::AddrGenMode(In6AddrGenMode::None)]);
        let link = LinkUnspec::new_with_index(index);
        let link = link.append_extra_attribute(LinkAttribute::AfSpecUnspec(vec![mode]));
        self.set_link(link.build()).await.ok();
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
