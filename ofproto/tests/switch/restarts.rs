//! State that goes from one switch to the next.

use vswitch_ofproto::saved::{SavedState, restore, save};
use vswitch_ofproto::{BridgeIdentity, Surroundings};
use vswitch_openflow::Version;
use vswitch_openflow::message::TlvMapping;
use vswitch_rig::Rig;
use vswitch_rig::controller::tlv_mods;
use vswitch_rig::frames::udp;

use crate::{FLOW_LIMIT, forward, host, ports_of};

fn restart(old: &Rig, ports: u32) -> Rig {
    let bridges = [("br0".into(), BridgeIdentity::default())].into();
    old.switch.set_surroundings(Surroundings { bridges, ..Surroundings::default() });
    let bytes = save(&old.switch);
    let (saved, new) = (SavedState::decode(&bytes).unwrap(), Rig::new(ports));
    new.switch.dataplane().clock.warp(saved.clock - new.switch.dataplane().clock.now());
    saved.bridges.into_iter().for_each(|bridge| _ = restore(&new.switch, bridge).unwrap());
    new
}

#[test]
fn a_group_survives_whose_tunnel_option_has_gone_or_shrunk() {
    let option = |len| TlvMapping { class: 1, kind: 1, len, index: 0 };
    for later in [&[][..], &[option(4)]] {
        let rig = Rig::new(2);
        let mut controller = rig.connect(Version::V15);
        let mut map = |options: &[TlvMapping]| {
            assert!(controller.send(&tlv_mods(Version::V15, options).concat()).is_empty());
        };
        map(&[option(8)]);
        let bucket = "set_field:0x700000007->tun_metadata0,output:2";
        rig.groups(&format!("group_id=1,type=all,bucket=actions={bucket}")).unwrap();
        rig.flows("actions=group:1").unwrap();
        map(later);

        let new = restart(&restart(&rig, 2), 2);
        let sent = forward(&new, &mut new.engine(FLOW_LIMIT), 1, &[udp(host(1, 1), host(2, 2))]);
        assert_eq!(ports_of(&sent), [2]);
    }
}
