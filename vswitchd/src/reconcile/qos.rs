//! Who enforces a port's limits: the kernel's qdisc where the port has one, and the switch's policers otherwise.

use vswitch_config::{Bridge, Discipline, Interface, Limit, Port, Qos, Queue};
use vswitch_dataplane::{Band, MeterUnit};
use vswitch_netdev::host::{Link, ShapedQueue, Shaping};
use vswitch_pipeline::{PolicerSpec, QosSpec};

use super::port_types::{PortType, Role, is_dummy};
use crate::host::devices::{Backend, Devices};

/// What a link of unknown speed counts as, in bits a second.
const DEFAULT_SPEED: u64 = 10_000_000_000;
/// An Ethernet header with a tag.
const FRAME_OVERHEAD: u64 = 18;
/// A policer that stands in for a shaper lets this many milliseconds' worth pass at once, so that TCP can fill it.
const STAND_IN_BURST_MILLIS: u64 = 500;

/// What `linux-htb` comes to on an interface.
#[derive(Clone, Copy, PartialEq)]
enum Shaper {
    Kernel,
    /// Its frames pass no qdisc.
    Policer,
    /// It has no device of its own.
    Nothing,
}

fn shaper(interface: &Interface, is_on_dummy: bool) -> Option<Shaper> {
    Some(match PortType::of(interface)?.backend(is_on_dummy) {
        Some(Backend::System | Backend::Internal | Backend::Local) => Shaper::Kernel,
        Some(
            Backend::AfXdp | Backend::Memory(_) | Backend::VhostServer | Backend::VhostClient(_),
        ) => Shaper::Policer,
        Some(Backend::Tunnel { .. }) | None => Shaper::Nothing,
    })
}

/// The port's QoS and its greatest rate, if it is `linux-htb`.
fn htb(port: &Port) -> Option<(&Qos, Option<u64>)> {
    let qos = port.qos.as_ref()?;
    if let Discipline::Htb { max_rate } = qos.discipline { Some((qos, max_rate)) } else { None }
}

pub(super) fn report_missing_queues(bridge: &mut Bridge) {
    let is_on_dummy = is_dummy(bridge);
    for port in bridge.ports.iter_mut().filter(|port| htb(port).is_some()) {
        for interface in &mut port.interfaces {
            let outcome = match shaper(interface, is_on_dummy) {
                Some(Shaper::Policer) => "what exceeds the port's max-rate is dropped",
                Some(Shaper::Nothing) => "nothing is limited",
                Some(Shaper::Kernel) | None => continue,
            };
            interface.unsupported.push(format!("this type has no linux-htb queues, so {outcome}"));
        }
    }
}

/// What the interface's device is to have, once it is open.
pub(super) fn shaping(
    bridge: &Bridge,
    port: &Port,
    interface: &Interface,
    devices: &Devices,
) -> Option<Shaping> {
    let (qos, max_rate) = htb(port)?;
    (shaper(interface, is_dummy(bridge))? == Shaper::Kernel).then_some(())?;
    let Link { speed, mtu, .. } = devices.get(&interface.name)?.ok()?.link;
    let speed = speed.map_or(DEFAULT_SPEED, |speed| u64::from(speed.megabits) * 1_000_000);
    let max_rate = max_rate.unwrap_or(speed);
    let shaped = |queue: Queue| ShapedQueue {
        min_rate: queue.min_rate.unwrap_or(0) / 8,
        max_rate: queue.max_rate.unwrap_or(max_rate) / 8,
        burst: queue.burst.unwrap_or(0) / 8,
        priority: queue.priority,
    };
    let queues = [(0, Queue::default())].into_iter().chain(qos.queues.clone());
    Some(Shaping {
        max_rate: max_rate / 8,
        longest_frame: u64::from(mtu) + FRAME_OVERHEAD,
        queues: queues.map(|(number, queue)| (number as u16, shaped(queue))).collect(),
    })
}

pub(super) fn spec(bridge: &Bridge, port: &Port, interface: &Interface) -> QosSpec {
    let mut spec = QosSpec::default();
    let bits = interface.policing.bits.map(|limit| policer(MeterUnit::Kilobits, limit, 1000));
    let packets = interface.policing.packets.map(|limit| policer(MeterUnit::Packets, limit, 1));
    // OVS polices what a kernel device receives, and an internal interface receives from the bridge.
    let is_hosts = matches!(PortType::of(interface), Some(PortType { role: Role::Internal, .. }));
    let limits = if is_hosts { &mut spec.output_limits } else { &mut spec.input_limits };
    limits.extend(bits.into_iter().chain(packets));

    let Some(qos) = &port.qos else { return spec };
    spec.queue_dscps =
        qos.queues.iter().filter_map(|(&number, it)| Some((number, it.dscp?))).collect();
    match (qos.discipline, shaper(interface, is_dummy(bridge))) {
        (Discipline::Policer(bytes), _) => {
            spec.output_limits.push(policer(MeterUnit::PayloadKilobits, bytes, 1000 / 8));
        }
        (Discipline::Htb { max_rate: Some(per_second) }, Some(Shaper::Policer)) => {
            let burst = (per_second / 1000 * STAND_IN_BURST_MILLIS).max(8 * u64::from(u16::MAX));
            spec.output_limits.push(policer(
                MeterUnit::Kilobits,
                Limit { per_second, burst },
                1000,
            ));
        }
        (Discipline::Htb { .. }, shaper) => spec.is_shaped = shaper == Some(Shaper::Kernel),
        (Discipline::Untouched, _) => {}
    }
    spec
}

/// `limit` counts in a unit of which `unit` has `size`.
fn policer(unit: MeterUnit, limit: Limit, size: u64) -> PolicerSpec {
    let [rate, burst] =
        [limit.per_second, limit.burst].map(|it| it.div_ceil(size).try_into().unwrap_or(u32::MAX));
    PolicerSpec { unit, band: Band { rate, burst } }
}
