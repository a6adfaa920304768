//! Traffic control: a device's filters, and the qdisc that holds them.

use std::collections::BTreeSet;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use rtnetlink::packet_core::{
    DefaultNla, NLM_F_CREATE, NLM_F_DUMP, NLM_F_EXCL, NLM_F_REPLACE, Nla,
};
use rtnetlink::packet_route::RouteNetlinkMessage as Message;
use rtnetlink::packet_route::tc::{
    TcAttribute, TcBpfFlags, TcFilterBpf, TcFilterBpfOption, TcHandle, TcMessage, TcOption,
};

use super::attributes::{Attributes, emit};
use super::netlink::Netlink;

/// Our filters come first.
const PRIORITY: u32 = 1;
/// The handle of the filter that cuts the host off from a device.
pub(crate) const ISOLATION_HANDLE: u32 = u32::from_be_bytes(*b"vswi");
/// The handle of the filter that carries the shortcut's frames.
pub(crate) const SHORTCUT_HANDLE: u32 = u32::from_be_bytes(*b"vsws");

const BPF_OPS_LEN: u16 = 4;
const BPF_OPS: u16 = 5;
const ACT_OK: u32 = 0;
const ACT_SHOT: u32 = 2;

const ACTION_KIND: u16 = 1;
const ACTION_OPTIONS: u16 = 2;
const MIRRED_PARAMETERS: u16 = 2;
const EGRESS_REDIRECT: u32 = 1;
/// How deep in a filter's attributes its actions may be.
const ACTION_DEPTH: usize = 4;

#[derive(Clone, Copy)]
#[repr(u16)]
pub(crate) enum Direction {
    Ingress = TcHandle::MIN_INGRESS,
    Egress = TcHandle::MIN_EGRESS,
}

/// Where one of our filters is, so that the next daemon replaces it without a gap.
#[derive(Clone, Copy)]
pub(crate) struct Place {
    pub index: u32,
    pub direction: Direction,
    pub handle: u32,
}

pub(crate) enum Program<'a> {
    /// Drops every frame, and keeps a number for [`Filter::memo`]. It is classic BPF, which takes
    /// no loading and no `CAP_BPF`.
    DropAll {
        memo: u32,
    },
    /// Drops what the host sends, and lets the shortcut's frames out, which say that they are another's.
    DropOwn,
    Loaded(BorrowedFd<'a>),
}

/// A filter that a device has.
pub(crate) struct Filter(TcMessage);

impl Filter {
    fn handle(&self) -> u32 {
        self.0.header.handle.into()
    }

    pub fn kind(&self) -> Option<&str> {
        self.0.attributes.iter().find_map(|attribute| match attribute {
            TcAttribute::Kind(kind) => Some(kind.as_str()),
            _ => None,
        })
    }

    /// Whether it has our priority and cannot share it, which takes the same kind and protocol.
    pub fn is_in_the_way(&self) -> bool {
        self.0.header.info >> 16 == PRIORITY
            && (self.kind() != Some(TcFilterBpf::KIND) || self.0.header.info != our_info())
    }

    /// Whether it is one of ours, with this class.
    pub fn has_class(&self, class: u32) -> bool {
        self.options().contains(&class_option(class))
    }

    /// The number that [`Program::DropAll`] keeps.
    pub fn memo(&self) -> Option<u32> {
        let program = self.options().iter().find(|option| option.kind() == BPF_OPS).map(emit)?;
        let instructions = Attributes(&program).value::<16>(BPF_OPS)?;
        let [_, memo, ..]: [u32; 4] = bytemuck::cast(instructions);
        Some(memo)
    }

    /// The kernel also lists each priority that is in use, as a filter without options.
    fn is_heading(&self) -> bool {
        self.handle() == 0
    }

    fn options(&self) -> &[TcOption] {
        let options = self.0.attributes.iter().find_map(|attribute| match attribute {
            TcAttribute::Options(options) => Some(options.as_slice()),
            _ => None,
        });
        options.unwrap_or_default()
    }
}

/// The indexes of the devices to which the filters of others send frames, if there are such filters.
pub(super) fn redirections_of_others(filters: &[Filter]) -> Option<Vec<u32>> {
    let is_of_others = |it: &&Filter| {
        !it.is_heading() && ![ISOLATION_HANDLE, SHORTCUT_HANDLE].contains(&it.handle())
    };
    let mut targets = None;
    for filter in filters.iter().filter(is_of_others) {
        let options = emit(&filter.options());
        find_redirections(Attributes(&options), ACTION_DEPTH, targets.get_or_insert_default());
    }
    targets.map(Vec::from_iter)
}

/// Each kind of filter keeps its actions under another attribute, so this looks under all.
fn find_redirections(attributes: Attributes, depth: usize, targets: &mut BTreeSet<u32>) {
    if attributes.text(ACTION_KIND) == Some("mirred") {
        let options = attributes.find(ACTION_OPTIONS);
        let parameters = options.and_then(|options| options.value::<28>(MIRRED_PARAMETERS));
        if let Some([.., EGRESS_REDIRECT, index]) = parameters.map(bytemuck::cast::<_, [u32; 7]>) {
            targets.insert(index);
        }
    } else if depth > 0 {
        attributes.iter().for_each(|(_, inner)| find_redirections(inner, depth - 1, targets));
    }
}

impl Netlink {
    pub(crate) async fn filters(
        &self,
        index: u32,
        direction: Direction,
    ) -> io::Result<Vec<Filter>> {
        let request = Message::GetTrafficFilter(hook(index, direction));
        let filters = self.request(request, NLM_F_DUMP).await?.into_iter();
        let parse = |reply| match reply {
            Message::NewTrafficFilter(filter) => Some(Filter(filter)),
            _ => None,
        };
        Ok(filters.filter_map(parse).collect())
    }

    /// Gives the device a qdisc for filters, and returns whether it had none.
    pub(crate) async fn add_filter_qdisc(&self, index: u32) -> io::Result<bool> {
        let request = Message::NewQueueDiscipline(clsact(index));
        match self.request(request, NLM_F_CREATE | NLM_F_EXCL).await {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
            result => result.map(|_| true),
        }
    }

    /// Deletes that qdisc, unless it has filters.
    pub(crate) async fn delete_unused_filter_qdisc(&self, index: u32) -> io::Result<()> {
        for direction in [Direction::Ingress, Direction::Egress] {
            if self.filters(index, direction).await?.iter().any(|filter| !filter.is_heading()) {
                return Ok(());
            }
        }
        match self.request(Message::DelQueueDiscipline(clsact(index)), 0).await {
            // The qdisc is of another kind, and so somebody else's.
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => Ok(()),
            result => result.map(drop),
        }
    }

    /// Our programs never use a class, so it can say whose the filter is.
    pub(crate) async fn set_filter(
        &self,
        place: Place,
        program: Program<'_>,
        class: u32,
    ) -> io::Result<()> {
        let mut options = match program {
            Program::DropAll { memo } => drop_all(memo),
            Program::DropOwn => drop_own(),
            Program::Loaded(fd) => {
                vec![TcOption::Bpf(TcFilterBpfOption::ProgFd(fd.as_raw_fd().cast_unsigned()))]
            }
        };
        options.push(TcOption::Bpf(TcFilterBpfOption::Flags(TcBpfFlags::DirectAction)));
        options.push(class_option(class));
        let mut filter = place.filter();
        filter.attributes.push(TcAttribute::Options(options));
        self.request(Message::NewTrafficFilter(filter), NLM_F_CREATE | NLM_F_REPLACE)
            .await
            .map(drop)
    }

    pub(crate) async fn filter_at(&self, place: Place) -> io::Result<Option<Filter>> {
        let filters = self.filters(place.index, place.direction).await?;
        let is_there = |it: &Filter| it.handle() == place.handle && it.0.header.info == our_info();
        Ok(filters.into_iter().find(is_there))
    }

    pub(crate) async fn delete_filter(&self, place: Place) -> io::Result<()> {
        self.request(Message::DelTrafficFilter(place.filter()), 0).await.map(drop)
    }
}

impl Place {
    fn filter(self) -> TcMessage {
        let mut filter = hook(self.index, self.direction);
        filter.header.handle = self.handle.into();
        filter.header.info = our_info();
        filter.attributes.push(TcAttribute::Kind(TcFilterBpf::KIND.into()));
        filter
    }
}

fn our_info() -> u32 {
    PRIORITY << 16 | u32::from((libc::ETH_P_ALL as u16).to_be())
}

fn hook(index: u32, direction: Direction) -> TcMessage {
    let mut message = TcMessage::with_index(index as i32);
    message.header.parent = TcHandle { minor: direction as u16, ..TcHandle::CLSACT };
    message
}

fn clsact(index: u32) -> TcMessage {
    let mut qdisc = TcMessage::with_index(index as i32);
    qdisc.header.parent = TcHandle::CLSACT;
    qdisc.header.handle = TcHandle { minor: 0, ..TcHandle::CLSACT };
    qdisc.attributes.push(TcAttribute::Kind("clsact".into()));
    qdisc
}

fn class_option(class: u32) -> TcOption {
    // The kernel does not report a class of 0.
    TcOption::Bpf(TcFilterBpfOption::ClassId(class.max(1).into()))
}

const RETURN: u32 = libc::BPF_RET | libc::BPF_K;

fn drop_all(memo: u32) -> Vec<TcOption> {
    classic(&[(libc::BPF_LD | libc::BPF_IMM, 0, memo), (RETURN, 0, ACT_SHOT)])
}

fn drop_own() -> Vec<TcOption> {
    let packet_type = (libc::SKF_AD_OFF + libc::SKF_AD_PKTTYPE).cast_unsigned();
    classic(&[
        (libc::BPF_LD | libc::BPF_ABS, 0, packet_type),
        (libc::BPF_JMP | libc::BPF_JEQ, 1, libc::PACKET_OTHERHOST.into()),
        (RETURN, 0, ACT_SHOT),
        (RETURN, 0, ACT_OK),
    ])
}

/// Each instruction is an opcode, how many to skip if its test holds, and a constant.
fn classic(program: &[(u32, u8, u32)]) -> Vec<TcOption> {
    let encode = |&(opcode, skip, constant): &(u32, u8, u32)| {
        [&(opcode as u16).to_ne_bytes()[..], &[skip, 0], &constant.to_ne_bytes()].concat()
    };
    vec![
        TcOption::Other(DefaultNla::new(BPF_OPS_LEN, (program.len() as u16).to_ne_bytes().into())),
        TcOption::Other(DefaultNla::new(BPF_OPS, program.iter().flat_map(encode).collect())),
    ]
}
