//! The kernel's side of the shortcut against its model and against the engine, on generated frames.

use std::io::IoSliceMut;
use std::os::fd::AsRawFd;
use std::sync::Arc;

use etherparse::{PacketBuilder, PacketBuilderStep, VlanId};
use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg};
use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use vswitch_dataplane::shortcut::Model;
use vswitch_dataplane::{
    Action, Dataplane, DpPort, DropReason, Edit, Engine, SlowPath, Translation, Usage,
};
use vswitch_netdev::{PortKind, ShortcutUse};
use vswitch_packet::{Bits, Key, Packet, Pool, Time, VlanLimit, key};

use crate::sandbox::{Pod, sandbox};
use crate::wiring::{Wire, await_link, ports};

const FLOWS: usize = 150;
const FRAMES_OF_A_FLOW: usize = 60;

/// Does the same to every packet, whose flow the test has told it.
struct Rewriter {
    edits: Mutex<Vec<Edit>>,
    output: DpPort,
}

impl SlowPath for Rewriter {
    type Continuation = ();
    type Record = ();

    fn translate(&self, _: DpPort, _: Option<&()>, _: &Packet, _: Time) -> Translation<(), ()> {
        let edits = self.edits.lock().clone().into_iter().map(Action::Edit);
        let mut mask = Key::ZERO;
        [key::ETH_SRC, key::ETH_DST, key::IP_DSCP].iter().for_each(|&it| mask.set(it, u128::MAX));
        let (children, dependencies, rechecked) = Default::default();
        let actions = edits.chain([Action::Output(self.output)]).collect();
        Translation { actions, children, mask, dependencies, rechecked, record: () }
    }

    fn credit(&self, (): &(), _: &Usage) {}

    fn upcall(&self, (): &(), _: u32, _: &Packet, _: Time) -> Result<(), DropReason> {
        Ok(())
    }
}

fn random_edits(rng: &mut StdRng) -> Vec<Edit> {
    use key::*;
    let fields =
        [ETH_SRC, ETH_DST, VLAN_TCI, IP_DSCP, IP_ECN, IP_TTL, IPV6_LABEL, IPV4_SRC, IPV4_DST];
    let more = [IPV6_SRC.slice(0, 64), IPV6_DST.slice(64, 64), TP_SRC, TP_DST];
    let edit = |rng: &mut StdRng| match rng.random_range(0..8) {
        0 => Edit::PopVlan,
        1 => Edit::PushVlan { tpid: *[0x8100, 0x88a8].choose(rng).unwrap(), tci: rng.random() },
        _ => {
            let field: Bits = *[&fields[..], &more].concat().choose(rng).unwrap();
            let ([value, _], [mask, _]) = (field.place(rng.random()), field.place(u128::MAX));
            Edit::Set { word: field.word() as u8, value, mask }
        }
    };
    (0..rng.random_range(0..5)).map(|_| edit(rng)).collect()
}

/// A sound frame of the flow that `seed` stands for, with a payload that `rng` chooses.
fn frame_of(seed: u64, rng: &mut StdRng) -> Vec<u8> {
    let flow = &mut StdRng::seed_from_u64(seed);
    let ethernet = PacketBuilder::ethernet2(flow.random(), flow.random());
    let ip: PacketBuilderStep<_> = match flow.random_range(0..4) {
        0 => ethernet.ipv4(flow.random(), flow.random(), 64),
        1 => ethernet.ipv6(flow.random(), flow.random(), 64),
        2 => ethernet.single_vlan(VlanId::ZERO).ipv4(flow.random(), flow.random(), 64),
        _ => ethernet.single_vlan(7.try_into().unwrap()).ipv6(flow.random(), flow.random(), 64),
    };
    let payload = Vec::from_iter((0..rng.random_range(0..40)).map(|_| rng.random::<u8>()));
    let mut frame = Vec::new();
    match flow.random_range(0..6) {
        0 | 1 => {
            ip.tcp(flow.random(), flow.random(), rng.random(), 9).ack(1).write(&mut frame, &payload)
        }
        2 | 3 => ip.udp(flow.random(), flow.random()).write(&mut frame, &payload),
        4 => ip.icmpv4_echo_request(flow.random(), rng.random()).write(&mut frame, &payload),
        _ => ip.icmpv6_echo_reply(flow.random(), rng.random()).write(&mut frame, &payload),
    }
    .map_or_else(|_| frame_of(seed + 1, rng), |()| frame)
}

fn damage(frame: &mut Vec<u8>, rng: &mut StdRng) {
    let at = rng.random_range(0..frame.len().min(76));
    match rng.random_range(0..8) {
        0 => frame.truncate(at.max(24)),
        1 => frame.resize(*[100, 1514].choose(rng).unwrap(), 0),
        2 => frame[at] = 0,
        3..6 => frame[at] ^= 1 << rng.random_range(0..8),
        _ => {}
    }
}

#[expect(unsafe_code)]
fn ask_for_details(Wire(socket): &Wire) {
    let (level, name) = (libc::SOL_PACKET, libc::PACKET_AUXDATA);
    // SAFETY: the kernel reads four bytes.
    let result =
        unsafe { libc::setsockopt(socket.as_raw_fd(), level, name, [1u32].as_ptr().cast(), 4) };
    assert_eq!(result, 0);
}

/// The next frame, with the tag that the kernel has taken out.
fn next_frame(Wire(socket): &Wire) -> Vec<u8> {
    let (mut frame, mut control) = (vec![0; 2048], [0; 64]);
    let mut parts = [IoSliceMut::new(&mut frame)];
    let read = recvmsg::<()>(socket.as_raw_fd(), &mut parts, Some(&mut control), MsgFlags::empty())
        .unwrap();
    let Some(ControlMessageOwned::Unknown(details)) = read.cmsgs().unwrap().next() else {
        panic!("the socket gives no details")
    };
    let len = read.bytes;
    frame.truncate(len);
    let [status, .., tag]: [u32; 5] = bytemuck::pod_read_unaligned(&details.data_bytes);
    if status & libc::TP_STATUS_VLAN_VALID != 0 {
        let [tci, tpid]: [u16; 2] = bytemuck::cast(tag);
        frame.splice(12..12, [tpid, tci].map(u16::to_be_bytes).concat());
    }
    frame
}

#[test]
fn the_kernel_takes_the_frames_that_the_model_does_and_rewrites_them_as_the_engine_would() {
    sandbox(async || {
        let pods = ["near", "far"].map(|veth| Pod::with(veth, "mtu 1504"));
        ["near", "far"].into_iter().for_each(await_link);
        let (mut ports, dataplane) = (ports(), Dataplane::new(Arc::default()));
        let table = ports.set_shortcut(true).expect("the kernel takes the programs");
        dataplane.set_shortcut(Some(Arc::clone(&table)));
        let (input, output) = (dataplane.add_port("near"), dataplane.add_port("far"));
        let (mut near, attachment) = ports.open("near", PortKind::System).await.unwrap();
        assert_eq!(attachment.shortcut, ShortcutUse::On);
        let (_far, attachment) = ports.open("far", PortKind::System).await.unwrap();
        dataplane.set_exit(&output, attachment.exit(&attachment.link));

        let [sender, receiver] = pods.each_ref().map(Wire::in_pod);
        ask_for_details(&receiver);
        let rewriter = Rewriter { edits: Mutex::default(), output: output.number };
        let mut engine = Engine::new(&dataplane, &rewriter, 100_000);
        let (queue, model, rng) = (&mut *near.rx[0], Model(table), &mut StdRng::seed_from_u64(1));
        let (entrance, mut carried) = (queue.entrance().unwrap(), 0);
        for flow in 0..FLOWS {
            let edits = random_edits(rng);
            rewriter.edits.lock().clone_from(&edits);
            for number in 0..FRAMES_OF_A_FLOW {
                let mut frame = frame_of(100 * flow as u64, rng);
                if number >= 30 {
                    damage(&mut frame, rng);
                }
                let expected = model.forward(entrance, &frame);
                sender.send(std::slice::from_ref(&frame));
                if let Some((_, expected)) = expected {
                    assert_eq!(next_frame(&receiver), expected, "{frame:02x?} by {edits:?}");
                    assert_eq!(
                        by_the_engine(&frame, &edits),
                        expected,
                        "{frame:02x?} by {edits:?}"
                    );
                    carried += 1;
                } else {
                    let start = std::time::Instant::now();
                    while engine.receive(&input, queue, Time(0)) == 0 {
                        assert!(start.elapsed() < crate::sandbox::DEADLINE, "kept: {frame:02x?}");
                    }
                }
                // The engine's own output goes nowhere, since that port has no queues.
                engine.flush();
                assert_eq!(
                    engine.receive(&input, queue, Time(0)),
                    0,
                    "handed up too: {frame:02x?}"
                );
            }
        }
        engine.credit();
        // The model counts in the same slots.
        assert_eq!(engine.shortcut_stats().carried.packets, 2 * carried);
        assert!(carried > 2000, "too few cases: {carried}");
    });
}

fn by_the_engine(frame: &[u8], edits: &[Edit]) -> Vec<u8> {
    let mut packet = Pool::default().copy_in(frame);
    packet.extract(VlanLimit::One);
    edits.iter().for_each(|edit| edit.edit_packet(&mut packet).unwrap());
    packet.bytes().to_vec()
}
