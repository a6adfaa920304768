//! Ethernet addresses and datapath ids, derived as OVS derives them so that a host keeps its own.

use vswitch_config::{Bridge, Port};
use vswitch_ovsdb::Uuid;
use vswitch_packet::Mac;

use crate::host::devices::Devices;

const LOCALLY_ADMINISTERED: u8 = 2;
const MULTICAST: u8 = 1;

/// An address that lasts as long as the row does.
pub fn mac_of_row(row: Uuid) -> Mac {
    let (first, _, second, _) = row.as_fields();
    let ([a, b, c, d], [e, f]) = (first.to_le_bytes(), second.to_le_bytes());
    Mac([a & !MULTICAST | LOCALLY_ADMINISTERED, b, c, d, e, f])
}

pub fn bridge_mac(bridge: &Bridge, devices: &Devices) -> Mac {
    let is_mirror = |port| bridge.mirrors.iter().any(|mirror| mirror.output_port == Some(port));
    let ports = bridge.ports.iter().filter(|port| !is_mirror(port.uuid));
    let of_port = |port: &Port| {
        let first = port.interfaces.first().filter(|it| it.name != bridge.name)?;
        port.mac.map(Mac).or_else(|| Some(devices.get(&first.name)?.ok()?.link.mac))
    };
    let macs = ports.filter_map(of_port);
    bridge.hwaddr.map(Mac).or_else(|| lowest_universal(macs)).unwrap_or(mac_of_row(bridge.uuid))
}

pub fn datapath_id(bridge: &Bridge, mac: Mac) -> u64 {
    bridge.datapath_id.unwrap_or(mac.to_bits() as u64)
}

/// Made-up addresses, such as those of veths, come and go too often to name a bridge.
fn lowest_universal(macs: impl IntoIterator<Item = Mac>) -> Option<Mac> {
    let is_universal = |mac: &Mac| mac.0[0] & (LOCALLY_ADMINISTERED | MULTICAST) == 0;
    macs.into_iter().filter(|mac| is_universal(mac) && *mac != Mac::default()).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_gives_the_address_that_ovs_gave() {
        let row = "32a8537b-9188-47b2-bace-f42f3f2d11dc".parse().unwrap();
        assert_eq!(mac_of_row(row).to_string(), "7a:53:a8:32:b2:47");
    }

    #[test]
    fn only_universal_addresses_name_a_bridge() {
        let mac = |first, last| Mac([first, 0, 0, 0, 0, last]);
        assert_eq!(lowest_universal([mac(0, 0), mac(1, 1), mac(2, 1)]), None);
        assert_eq!(lowest_universal([mac(8, 1), mac(2, 1), mac(4, 9)]), Some(mac(4, 9)));
    }
}
