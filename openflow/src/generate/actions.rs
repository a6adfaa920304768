//! Random actions. One that does not suit the flow is thrown away, and another is tried.

use rand::Rng;

use super::{GROUPS, Generator, METERS, width};
use crate::{Action, Field, Names, Subfield, TableId, Version, action, text::dotted};

/// Each `<name>` is filled in by [`Generator::fill`].
const TEMPLATES: &str = "<port> output:<port> normal flood all output:<source> \
    output(port=<port>,max_len=1<u8>0) enqueue:<port>:<u32> set_queue:<u32> pop_queue \
    group:<group> controller controller:<u16> controller(reason=<reason>,max_len=<u16>,id=<u16>) \
    controller(userdata=<bytes><?,pause><?,id=7><?,reason=no_match>) controller(meter_id=<meter><?,max_len=64>) \
    sample(probability=1<u8>,collector_set_id=<u32>,obs_domain_id=<u32>,obs_point_id=<u32>\
    <?,sampling_port=2><?,egress>) \
    <set> <set> <set> <set> <set> <load> <load> <load> <move> <move> push:<source> pop:<target> \
    mod_dl_src:<eth_src> mod_dl_dst:<eth_dst> mod_nw_src:<ip_src> mod_nw_dst:<ip_dst> \
    mod_nw_tos:<nw_tos> mod_nw_ecn:<nw_ecn> mod_nw_ttl:<u8> mod_tp_src:<u16> mod_tp_dst:<u16> \
    set_tunnel:<tun_id> set_tunnel:<u32> set_tunnel64:<u32> set_mpls_label:<mpls_label> \
    set_mpls_tc:<mpls_tc> set_mpls_ttl:<u8> mod_vlan_vid:<dl_vlan> mod_vlan_pcp:<vlan_pcp> \
    set_vlan_vid:<dl_vlan> set_vlan_pcp:<vlan_pcp> set_field:0x1<hex>->vlan_vid \
    push_vlan:0x8100 push_vlan:0x88a8 pop_vlan strip_vlan push_mpls:0x8847 pop_mpls:0x0800 \
    delete_field:tun_metadata1 dec_ttl dec_ttl(<u16><?,5>) dec_mpls_ttl resubmit:1<u8> resubmit(,<table>) \
    resubmit(<port>,<table><?,ct>) clone(<list>) exit check_pkt_larger(<u16>)-><bit> note:<bytes> \
    ct(table=<table><?,zone=9><?,nat>) ct(commit<?,force>,zone=<zone><?,alg=ftp><?,exec(<exec>)>) \
    ct(commit,nat(<nat>)<?,exec(<exec>)>) ct(commit,exec(<exec>),nat(<nat>)<?,alg=tftp>) ct_clear \
    learn(<?table=<table>,><?idle_timeout=<u16>,><?hard_timeout=<u16>,><?fin_idle_timeout=<u16>,>\
    <?fin_hard_timeout=<u16>,><?priority=<u16>,><?cookie=<tun_id>,><?send_flow_rem,>\
    <?delete_learned,><specs>) learn(limit=<u8>,<?result_dst=<bit>,><specs>) \
    fin_timeout(<?idle_timeout=<u16>,>hard_timeout=<u16>) \
    multipath(<hash>,<u16>,<spread>,1<u8>,<u8>,<zone>) bundle(<hash>,<u16>,hrw,ofport,members:4<?,8>) \
    bundle_load(<hash>,<u16>,active_backup,ofport,<zone>,members:<port><?,2,3,4,5>)";

const NAT: &str = "src dst=10.9.8.7 src=10.0.0.1-10.0.0.9<?,persistent> dst=10.1.2.3:1<u8><?,hash> \
    src=192.0.2.1:1000-2000<?,random> dst=fe80::1 src=[fe80::1]-[fe80::ff]:80<?-90><?,persistent>";
const EXEC: &str = "set_field:<ct_mark>->ct_mark set_field:0x10/0xf0->ct_label \
    load:<u8>->ct_mark[8..15],move:reg3[]->ct_label[64..95]";
const SPECS: &str = "reg7[3..9] metadata tun_metadata0[0..31] eth_dst=eth_src in_port=<in_port> reg1[4..11]=<u8> xxreg1=<xxreg1> \
    eth_type=0x800,nw_proto=6,tcp_dst=<u16>,ip_src=<ip_src> eth_type=0x86dd,ipv6_dst=<ipv6_dst> \
    vlan_tci[0..11] load:<u16>->reg2[0..20] load:xxreg0->xxreg2 output:<zone> load:1-><bit>";

impl Generator {
    pub(super) fn instructions(&mut self, version: Version) -> String {
        if self.chance(4) {
            return self.fill("conjunction(<u32>,1/2)<?,note:<bytes>><?,conjunction(7,64/64)>");
        }
        let modern = version > Version::V10;
        let mut list = String::new();
        if version >= Version::V13 && self.chance(10) {
            self.append(&mut list, "meter:<meter>", version);
        }
        for _ in 0..self.below(10) {
            self.append(&mut list, "<action>", version);
        }
        let endings = [
            (modern, "clear_actions"),
            (modern, "write_actions(<list>)"),
            (true, "write_metadata:<metadata><?/0xffff00>"),
            (true, "goto_table:<table>"),
        ];
        for (possible, template) in endings {
            if possible && self.chance(20) {
                self.append(&mut list, template, version);
            }
        }
        if list.is_empty() { "drop".into() } else { list }
    }

    /// Adds to `list`, if the result is a flow that every version can dump.
    fn append(&mut self, list: &mut String, template: &str, version: Version) {
        let text = self.fill(template);
        let longer = if list.is_empty() { text } else { format!("{list},{text}") };
        let Ok(mut actions) = action::parse(&longer, &Names::default()) else { return };
        // For OpenFlow 1.1, Open vSwitch sends `set_field` only for what that version can match, and
        // turns a write of a whole tag into actions that mean something else.
        let sendable = action::least_version(&actions) <= version
            && !(version == Version::V11
                && (longer.contains("set_field") || longer.contains(">vlan_tci")));
        let wanted = !self.omitted.iter().any(|keyword| longer.contains(keyword));
        if sendable && wanted && self.suits(&mut actions) && self.survives_dumps(&actions) {
            *list = longer;
        }
    }

    /// Holds the action set to the match too, which a switch does only in part.
    fn suits(&self, actions: &mut [Action]) -> bool {
        let check = |actions: &mut [Action]| {
            action::check(actions, &self.pattern, TableId::ALL, Version::V13).is_ok()
        };
        check(actions)
            && actions.iter().all(|action| match action {
                Action::WriteActions(set) => check(&mut set.clone()),
                _ => true,
            })
    }

    /// Translation between versions can add or lose a tag, after which actions no longer fit.
    fn survives_dumps(&self, actions: &[Action]) -> bool {
        [Version::V10, Version::V13].into_iter().all(|version| {
            let mut bytes = Vec::new();
            action::encode_instructions(actions, version, &mut bytes);
            action::decode_instructions(&bytes, version)
                .is_ok_and(|mut actions| self.suits(&mut actions))
        })
    }

    /// Replaces each `<name>` with a random one, and each `<?text>` with the text or nothing.
    fn fill(&mut self, template: &str) -> String {
        let Some((before, rest)) = template.split_once('<') else { return template.into() };
        let mut depth = 1;
        let closes = |&(at, c): &(usize, char)| {
            depth += i32::from(c == '<') - i32::from(c == '>' && !rest[..at].ends_with('-'));
            depth == 0
        };
        let (end, _) = rest.char_indices().find(closes).expect("templates are balanced");
        let filling = match rest[..end].strip_prefix('?') {
            Some(optional) if self.chance(50) => self.fill(optional),
            Some(_) => String::new(),
            None => self.part(&rest[..end]),
        };
        format!("{before}{filling}{}", self.fill(&rest[end + 1..]))
    }

    fn part(&mut self, name: &str) -> String {
        let choices = match name {
            "action" => TEMPLATES,
            "list" => "<action> <action>,<action>",
            "nat" => NAT,
            "exec" => EXEC,
            "spec" => SPECS,
            "specs" => "<spec> <spec>,<spec>,<spec>",
            "port" => "1 2 300 65279 LOCAL in_port",
            "table" => "100 101 200 253",
            "reason" => "action no_match invalid_ttl",
            "hex" => "000 005 abc fff",
            "zone" => "reg5[0..15] NXM_NX_REG13[16..31] xreg1[20..35]",
            "bit" => "reg0[0] NXM_NX_REG9[31] metadata[40]",
            "spread" => "modulo_n hash_threshold hrw iter_hash",
            "hash" => {
                "eth_src symmetric_l4 symmetric_l3l4 symmetric_l3l4+udp nw_src nw_dst symmetric_l3"
            }
            _ => return self.computed_part(name),
        };
        let choice = self.word(choices);
        self.fill(choice)
    }

    fn computed_part(&mut self, name: &str) -> String {
        match name {
            "u8" => self.bits(8).to_string(),
            "u16" => self.bits(16).to_string(),
            "u32" => self.bits(32).to_string(),
            "group" => self.rng.random_range(GROUPS).to_string(),
            "meter" => self.rng.random_range(METERS).to_string(),
            "bytes" => {
                dotted(&self.rng.random::<[u8; 20]>()[self.below(20) as usize..]).to_string()
            }
            "source" => self.subfield(false, 1).to_string(),
            "target" => self.subfield(true, 1).to_string(),
            "set" => {
                let field = self.subfield(true, 1).field;
                let value =
                    if is_set_whole(field) { self.value(field) } else { self.masked_value(field) };
                format!("set_field:{value}->{field}")
            }
            "load" => {
                let dst = self.subfield(true, 1);
                let dst = if is_set_whole(dst.field) { dst.field.whole() } else { dst };
                let valid = dst.field.own_bits() >> dst.offset;
                format!("load:{:#x}->{dst}", self.bits(dst.len) & valid)
            }
            "move" => {
                let dst = self.subfield(true, 1);
                format!(
                    "move:{}->{dst}",
                    Subfield { len: dst.len, ..self.subfield(false, dst.len) }
                )
            }
            _ => self.value(Field::from_name(name).expect("any other part is a field")),
        }
    }

    /// At least `least` bits that an action can name.
    fn subfield(&mut self, written: bool, least: u16) -> Subfield {
        let suits = |_: &Self, field: Field| {
            // Open vSwitch cannot dump a load into these in OpenFlow 1.5.
            let awkward = matches!(field, Field::VlanVid | Field::InPortOxm);
            let nameable = field.ids().next().is_some() && width(field) >= least;
            nameable && (!written || field.is_writable() && !awkward)
        };
        let field = self.field(suits).expect("a register always suits");
        if self.chance(50) {
            return Subfield { field, offset: 0, len: width(field) };
        }
        let spare = u32::from(width(field) - least);
        let offset = self.below(spare + 1);
        Subfield {
            field,
            offset: offset as u16,
            len: least + self.below(spare - offset + 1) as u16,
        }
    }
}

/// Open vSwitch loses the mask when it gives OpenFlow 1.0 a constant for one of these fields.
fn is_set_whole(field: Field) -> bool {
    use Field::*;
    matches!(field, EthSrc | EthDst | VlanTci | VlanPcp | Ipv4Src | Ipv4Dst | IpTos | IpDscp)
        || matches!(field, IpEcn | TcpSrc | TcpDst | UdpSrc | UdpDst)
}
