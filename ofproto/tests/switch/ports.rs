//! What controllers hear of a port's changes.

use vswitch_openflow::message::{Change, Codec, PortConfig, PortMod, Request, Xid};
use vswitch_openflow::{OfPort, Version};
use vswitch_packet::Mac;
use vswitch_rig::Rig;

#[test]
fn a_port_status_goes_only_to_versions_that_can_show_the_change() {
    for (config, expected) in [(PortConfig::NO_FLOOD, [1, 0]), (PortConfig::NO_FWD, [1, 1])] {
        let rig = Rig::new(1);
        let controllers = [Version::V10, Version::V13].map(|version| rig.connect(version));
        let (port, mac, advertise) = (OfPort(1), Mac::from_bits(1), Default::default());
        let change = PortMod { port, mac, config, mask: config, advertise };
        // Only OpenFlow 1.0 can say `no-flood`.
        let mut bytes = Vec::new();
        let codec = Codec::new(Version::V10);
        let request = Request::Change(Change::Port(change));
        codec.encode_request(Xid(1), &request, &mut bytes).unwrap();
        rig.connect(Version::V10).send(&bytes);
        assert_eq!(controllers.map(|mut it| it.send(&[]).len()), expected, "{config:?}");
    }
}
