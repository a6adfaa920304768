//! Keeps a port's frames from the host's own stack.
//!
//! A tc filter drops every frame, after XDP and packet sockets have seen it. The device holds the
//! filter, so it outlives the daemon with nothing pinned; it has a fixed place, so the next daemon
//! replaces it without a gap. Its class, which a dropped frame never needs, names the switch.

use std::io;

use rtnetlink::packet_core::{DefaultNla, NLM_F_CREATE, NLM_F_DUMP, NLM_F_EXCL, NLM_F_REPLACE};
use rtnetlink::packet_route::RouteNetlinkMessage as Message;
use rtnetlink::packet_route::tc::{
    TcAttribute, TcBpfFlags, TcFilterBpf, TcFilterBpfOption, TcHandle, TcMessage, TcOption,
};

use crate::error::{During, Error};
use crate::host::Netlink;

const PRIORITY: u32 = 1;
const HANDLE: u32 = u32::from_be_bytes(*b"vswi");

const TCA_BPF_OPS_LEN: u16 = 4;
const TCA_BPF_OPS: u16 = 5;
const TC_ACT_SHOT: u32 = 2;

#[derive(Clone, Copy)]
#[repr(u16)]
pub(crate) enum Direction {
    Ingress = TcHandle::MIN_INGRESS,
    Egress = TcHandle::MIN_EGRESS,
}

/// Drops what the host's stack would receive from, or send to, the device.
pub(crate) async fn block(
    netlink: &Netlink,
    index: u32,
    direction: Direction,
    owner: u32,
) -> Result<(), Error> {
    let mut qdisc = TcMessage::with_index(index as i32);
    qdisc.header.parent = TcHandle::CLSACT;
    qdisc.header.handle = TcHandle { minor: 0, ..TcHandle::CLSACT };
    qdisc.attributes.push(TcAttribute::Kind("clsact".into()));
    match netlink.request(Message::NewQueueDiscipline(qdisc), NLM_F_CREATE | NLM_F_EXCL).await {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
        result => drop(result.during("add a tc qdisc")?),
    }
    let mut filter = filter(index, direction);
    filter.attributes.push(TcAttribute::Options(drop_all(owner)));
    let added =
        netlink.request(Message::NewTrafficFilter(filter), NLM_F_CREATE | NLM_F_REPLACE).await;
    if added.as_ref().is_err_and(|error| error.raw_os_error() == Some(libc::EINVAL))
        && let Some(kind) = rival(netlink, index, direction).await
    {
        return Err(Error::FilterInTheWay(kind));
    }
    added.map(drop).during("add a tc filter")
}

/// The kind of a filter that has our priority and cannot share it, which takes the same kind and
/// protocol.
async fn rival(netlink: &Netlink, index: u32, direction: Direction) -> Option<String> {
    let ours = filter(index, direction);
    let mut any_protocol = ours.clone();
    any_protocol.header.info = PRIORITY << 16;
    let replies =
        netlink.request(Message::GetTrafficFilter(any_protocol), NLM_F_DUMP).await.ok()?;
    let Some(Message::NewTrafficFilter(other)) = replies.first() else { return None };
    let Some(TcAttribute::Kind(kind)) = other.attributes.first() else { return None };
    (kind != TcFilterBpf::KIND || other.header.info != ours.header.info).then(|| kind.clone())
}

/// Gives the device's frames back to the host.
pub(crate) async fn lift(netlink: &Netlink, index: u32) -> io::Result<()> {
    netlink.request(Message::DelTrafficFilter(filter(index, Direction::Ingress)), 0).await?;
    Ok(())
}

/// Whether `owner` was the last switch to block the device's ingress.
pub(crate) async fn is_owned_by(netlink: &Netlink, index: u32, owner: u32) -> io::Result<bool> {
    let request = Message::GetTrafficFilter(filter(index, Direction::Ingress));
    let signature = signature(owner);
    let signed = |attribute: &TcAttribute| match attribute {
        TcAttribute::Options(options) => options.contains(&signature),
        _ => false,
    };
    Ok(netlink.request(request, NLM_F_DUMP).await?.iter().any(|reply| {
        matches!(reply, Message::NewTrafficFilter(filter)
            if filter.header.handle == HANDLE.into() && filter.attributes.iter().any(signed))
    }))
}

fn filter(index: u32, direction: Direction) -> TcMessage {
    let mut filter = TcMessage::with_index(index as i32);
    filter.header.parent = TcHandle { minor: direction as u16, ..TcHandle::CLSACT };
    filter.header.handle = HANDLE.into();
    filter.header.info = PRIORITY << 16 | u32::from((libc::ETH_P_ALL as u16).to_be());
    filter.attributes.push(TcAttribute::Kind(TcFilterBpf::KIND.into()));
    filter
}

fn signature(owner: u32) -> TcOption {
    // The kernel does not report a class of 0.
    TcOption::Bpf(TcFilterBpfOption::ClassId(owner.max(1).into()))
}

/// One instruction of classic BPF, which takes no loading and no `CAP_BPF`.
fn drop_all(owner: u32) -> Vec<TcOption> {
    let opcode = (libc::BPF_RET | libc::BPF_K) as u16;
    let instruction = [&opcode.to_ne_bytes()[..], &[0, 0], &TC_ACT_SHOT.to_ne_bytes()].concat();
    vec![
        TcOption::Other(DefaultNla::new(TCA_BPF_OPS_LEN, 1u16.to_ne_bytes().into())),
        TcOption::Other(DefaultNla::new(TCA_BPF_OPS, instruction)),
        TcOption::Bpf(TcFilterBpfOption::Flags(TcBpfFlags::DirectAction)),
        signature(owner),
    ]
}
