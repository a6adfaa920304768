//! A rig with tunnels.

use vswitch_openflow::OfPort;
use vswitch_packet::Mac;
use vswitch_packet::tunnel::Kind;
use vswitch_pipeline::model::{Address, Route, Routing, RoutingTable};
use vswitch_pipeline::{
    BridgeSpec, FailMode, FromFlow, InterfaceKind, InterfaceSpec, SwitchSpec, TunnelSpec,
};

use crate::{BRIDGE, Rig};

pub const GENEVE: u32 = 4;
pub const VXLAN: u32 = 5;
pub const UPLINK: u32 = 6;
const INTERNAL: u32 = 7;
pub const GRE: u32 = 8;
pub const UNDERLAY: &str = "br-phy";

impl Rig {
    /// Three devices, and tunnel ports whose flows choose peer and key. Peers in 192.0.2.0/24 are
    /// reached through a second bridge, by [`UPLINK`], and all others through the host.
    pub fn with_tunnels() -> Self {
        let rig = Self::new(GRE);
        let bridges = vec![rig.overlay(), rig.underlay()];
        rig.switch.configure(&SwitchSpec { bridges, restore_wait: false });
        let (network, device) = ("192.0.2.1/24".parse().expect("a network"), UNDERLAY.to_owned());
        let addresses = vec![Address { device: device.clone(), network }];
        let route = Route { destination: network, device, gateway: None, source: None, metric: 0 };
        rig.switch.set_routing(&RoutingTable::new(Routing { addresses, routes: vec![route] }));
        rig
    }

    fn overlay(&self) -> BridgeSpec {
        let tunnel = |number, kind: Kind| {
            let (remote, in_key, out_key) = (FromFlow::Flow, FromFlow::Flow, FromFlow::Flow);
            let tunnel = TunnelSpec {
                kind,
                udp_port: kind.default_port(),
                port: self.port(number).number,
                remote,
                local: None,
                in_key,
                out_key: Some(out_key),
                has_policy: true,
                tos: FromFlow::Flow,
                ttl: FromFlow::Fixed(64),
                checksum: Some(kind == Kind::Geneve),
                mark: None,
                dont_fragment: true,
            };
            self.interface(number, InterfaceKind::Tunnel(tunnel))
        };
        let devices = (1..GENEVE).map(|number| self.device(number));
        let ports = devices.chain([
            tunnel(GENEVE, Kind::Geneve),
            tunnel(VXLAN, Kind::Vxlan),
            tunnel(GRE, Kind::Gre),
        ]);
        let ports = ports.map(Into::into).collect();
        BridgeSpec { fail_mode: FailMode::Secure, ports, ..BridgeSpec::new(BRIDGE, 1) }
    }

    fn underlay(&self) -> BridgeSpec {
        let (kind, mac) =
            (InterfaceKind::Internal(self.port(INTERNAL).number), [2, 0, 0, 0, 0xaa, 1]);
        let local = InterfaceSpec::new(UNDERLAY, OfPort::LOCAL, kind, Mac(mac));
        let ports = vec![self.device(UPLINK).into(), local.into()];
        BridgeSpec { ports, ..BridgeSpec::new(UNDERLAY, 2) }
    }

    fn device(&self, number: u32) -> InterfaceSpec {
        self.interface(number, InterfaceKind::Device(self.port(number).number))
    }

    fn interface(&self, number: u32, kind: InterfaceKind) -> InterfaceSpec {
        let mac = Mac::from_bits(number.into());
        InterfaceSpec::new(&self.port(number).name, OfPort(number), kind, mac)
    }
}
