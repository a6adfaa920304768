//! nftables chains that keep all that a device receives from the host, after its tc filters have run.

use std::io::{self, ErrorKind, Read};

use rtnetlink::packet_core::{NLM_F_APPEND, NLM_F_CREATE, NLM_F_DUMP, NLM_F_NONREC};
use socket2::Socket;

use super::attributes::Builder;
use super::nfnetlink::{self, Message, MessageHead};

const TABLE_NAME: u16 = 1;
const TABLE_FLAGS: u16 = 2;
const TABLE_IS_OWNED: u32 = 2;
const CHAIN_TABLE: u16 = 1;
const CHAIN_NAME: u16 = 3;
const CHAIN_HOOK: u16 = 4;
const CHAIN_TYPE: u16 = 7;
const CHAIN_USER_DATA: u16 = 12;
const HOOK_NUMBER: u16 = 1;
const HOOK_PRIORITY: u16 = 2;
const HOOK_DEVICE: u16 = 3;
const RULE_TABLE: u16 = 1;
const RULE_CHAIN: u16 = 2;
const RULE_EXPRESSIONS: u16 = 4;
const LIST_ELEMENT: u16 = 1;
const EXPRESSION_NAME: u16 = 1;
const EXPRESSION_DATA: u16 = 2;
const IMMEDIATE_REGISTER: u16 = 1;
const IMMEDIATE_DATA: u16 = 2;
const DATA_VALUE: u16 = 1;
const DATA_VERDICT: u16 = 2;
const VERDICT_CODE: u16 = 1;
const DUP_DEVICE_REGISTER: u16 = 2;
const FWD_DEVICE_REGISTER: u16 = 1;
/// The kind of user data that `nft` shows as a comment.
const COMMENT: u8 = 0;

/// The most that the kernel puts in one datagram.
const BUFFER_LEN: usize = 32 << 10;

/// A chain, which has its device's name.
#[derive(Clone, Copy)]
pub(crate) struct Chain<'a> {
    pub table: &'a str,
    pub device: &'a str,
    pub priority: i32,
    pub comment: &'a str,
    pub fate: Fate,
}

/// What a chain does with each frame. The numbers are indexes of devices.
#[derive(Clone, Copy)]
pub(crate) enum Fate {
    Drop,
    CopyAndDrop(u32),
    Forward(u32),
}

/// Changes that the kernel makes all at once, or not at all.
#[derive(Default)]
pub(crate) struct Changes(Vec<u8>);

impl Changes {
    fn push(mut self, command: libc::c_int, flags: u16, attributes: &Builder) -> Self {
        self.0.extend(heading(command, flags).request(attributes));
        self
    }

    /// An owned table goes with the socket that made it, and nobody else can change it.
    pub fn add_table(self, name: &str, is_owned: bool) -> Self {
        let table =
            named_table(name).number(TABLE_FLAGS, if is_owned { TABLE_IS_OWNED } else { 0 });
        self.push(libc::NFT_MSG_NEWTABLE, NLM_F_CREATE, &table)
    }

    /// Fails unless the table is empty.
    pub fn delete_table(self, name: &str) -> Self {
        self.push(libc::NFT_MSG_DELTABLE, NLM_F_NONREC, &named_table(name))
    }

    /// The table must exist, but the chain need not.
    pub fn delete_chain(self, table: &str, device: &str) -> Self {
        let chain = named_chain(table, device);
        let made = self.push(libc::NFT_MSG_NEWCHAIN, NLM_F_CREATE, &chain);
        made.push(libc::NFT_MSG_DELCHAIN, 0, &chain)
    }

    /// Replaces any chain of that name, whose device may be an earlier one.
    pub fn set_chain(self, Chain { table, device, priority, comment, fate }: Chain) -> Self {
        let hook = Builder::default()
            .number(HOOK_NUMBER, libc::NF_NETDEV_INGRESS as u32)
            .number(HOOK_PRIORITY, priority.cast_unsigned())
            .text(HOOK_DEVICE, device);
        let chain = named_chain(table, device)
            .nested(CHAIN_HOOK, hook)
            .text(CHAIN_TYPE, "filter")
            .bytes(CHAIN_USER_DATA, &user_data(comment));
        let rule = Builder::default()
            .text(RULE_TABLE, table)
            .text(RULE_CHAIN, device)
            .nested(RULE_EXPRESSIONS, expressions(fate));
        self.delete_chain(table, device).push(libc::NFT_MSG_NEWCHAIN, NLM_F_CREATE, &chain).push(
            libc::NFT_MSG_NEWRULE,
            NLM_F_CREATE | NLM_F_APPEND,
            &rule,
        )
    }
}

fn heading(command: libc::c_int, flags: u16) -> MessageHead {
    let (subsystem, family) = (libc::NFNL_SUBSYS_NFTABLES, libc::NFPROTO_NETDEV);
    MessageHead { subsystem, command, flags, family, resource: 0 }
}

fn named_table(name: &str) -> Builder {
    Builder::default().text(TABLE_NAME, name)
}

fn named_chain(table: &str, name: &str) -> Builder {
    Builder::default().text(CHAIN_TABLE, table).text(CHAIN_NAME, name)
}

fn user_data(comment: &str) -> Vec<u8> {
    [&[COMMENT, comment.len() as u8 + 1], comment.as_bytes(), &[0]].concat()
}

fn expressions(fate: Fate) -> Builder {
    let add = |list: Builder, name, data| {
        let expression =
            Builder::default().text(EXPRESSION_NAME, name).nested(EXPRESSION_DATA, data);
        list.nested(LIST_ELEMENT, expression)
    };
    let load = |register: libc::c_int, data| {
        Builder::default().number(IMMEDIATE_REGISTER, register as u32).nested(IMMEDIATE_DATA, data)
    };
    let send = |name, register_attribute, index: u32| {
        let device = Builder::default().bytes(DATA_VALUE, &index.to_ne_bytes());
        let list = add(Builder::default(), "immediate", load(libc::NFT_REG_1, device));
        add(list, name, Builder::default().number(register_attribute, libc::NFT_REG_1 as u32))
    };
    let list = match fate {
        Fate::Drop => Builder::default(),
        Fate::CopyAndDrop(index) => send("dup", DUP_DEVICE_REGISTER, index),
        Fate::Forward(index) => return send("fwd", FWD_DEVICE_REGISTER, index),
    };
    let drop = Builder::default().number(VERDICT_CODE, libc::NF_DROP as u32);
    let verdict = Builder::default().nested(DATA_VERDICT, drop);
    add(list, "immediate", load(libc::NFT_REG_VERDICT, verdict))
}

/// The rules of the namespace in which it was opened. The kernel answers a request as it is sent.
pub(crate) struct Nftables(Socket);

impl Nftables {
    pub fn open() -> io::Result<Self> {
        nfnetlink::bind(0).map(Self)
    }

    /// A number that no other socket of the namespace has.
    pub fn id(&self) -> io::Result<u32> {
        nfnetlink::port_id(&self.0)
    }

    pub fn apply(&mut self, changes: Changes) -> io::Result<()> {
        let resource = libc::NFNL_SUBSYS_NFTABLES as u16;
        let [begin, end] = [libc::NFNL_MSG_BATCH_BEGIN, libc::NFNL_MSG_BATCH_END].map(|command| {
            MessageHead { command, resource, ..MessageHead::default() }.request(&Builder::default())
        });
        self.exchange(&[begin, changes.0, end].concat(), |_| {})
    }

    /// Whether there is such a chain, and with `comment` if that is given.
    pub fn has_chain(&mut self, table: &str, device: &str, comment: Option<&str>) -> bool {
        let request = heading(libc::NFT_MSG_GETCHAIN, 0).request(&named_chain(table, device));
        self.find_chains(&request, table, comment).is_ok_and(|names| !names.is_empty())
    }

    /// The names of the chains of `table`, or of those that have `comment`.
    pub fn chains(&mut self, table: &str, comment: Option<&str>) -> io::Result<Vec<String>> {
        let request = heading(libc::NFT_MSG_GETCHAIN, NLM_F_DUMP).request(&Builder::default());
        self.find_chains(&request, table, comment)
    }

    fn find_chains(
        &mut self,
        request: &[u8],
        table: &str,
        comment: Option<&str>,
    ) -> io::Result<Vec<String>> {
        let (mut names, wanted) = (Vec::new(), comment.map(user_data));
        self.exchange(request, |Message { attributes, .. }| {
            let has =
                |data: &Vec<u8>| attributes.find(CHAIN_USER_DATA).is_some_and(|it| it.0 == data);
            if attributes.text(CHAIN_TABLE) == Some(table) && wanted.as_ref().is_none_or(has) {
                names.extend(attributes.text(CHAIN_NAME).map(String::from));
            }
        })?;
        Ok(names)
    }

    /// Shows `each` the answers to `request`, and fails with the first error among them.
    fn exchange(&mut self, request: &[u8], mut each: impl FnMut(Message)) -> io::Result<()> {
        self.0.send(request)?;
        let (mut buffer, mut failure) = (vec![0; BUFFER_LEN], None);
        loop {
            let len = match self.0.read(&mut buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    return failure.map_or(Ok(()), Err);
                }
                len => len?,
            };
            for message in Message::parse_all(&buffer[..len]) {
                match message.error() {
                    Some(error) => failure = failure.or(Some(error)),
                    None => each(message),
                }
            }
        }
    }
}
