//! Queues that move between threads while they are saturated.

use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixDatagram;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread;
use std::time::{Duration, Instant};

use vswitch_dataplane::{
    Action, BATCH, Batch, Dataplane, DpPort, DropReason, Drops, PortIo, RxQueue, SlowPath, Tally,
    ThreadConfig, ThreadSpec, Translation, TxQueue, Usage,
};
use vswitch_packet::{Key, Packet, Pool, Time};

const FRAME_LEN: usize = 60;
const NUMBER_AT: usize = FRAME_LEN - 8;

/// Sends every frame back to where it came from.
struct Reflect;

impl SlowPath for Reflect {
    type Continuation = ();
    type Record = ();

    fn translate(&self, input: DpPort, _: Option<&()>, _: &Packet, _: Time) -> Translation<(), ()> {
        let (actions, mask) = (vec![Action::Output(input)], Key::ZERO);
        let (children, dependencies, rechecked) = Default::default();
        Translation { actions, children, mask, dependencies, rechecked, record: () }
    }

    fn credit(&self, (): &(), _: &Usage) {}

    fn upcall(&self, (): &(), _: u32, _: &Packet, _: Time) -> Result<(), DropReason> {
        unreachable!()
    }
}

/// The far end of a port, which offers numbered frames as fast as they are taken.
#[derive(Default)]
struct Peer {
    has_stopped: AtomicBool,
    offered: AtomicU64,
    returned_in_order: AtomicU64,
}

struct FromPeer(Arc<Peer>, UnixDatagram);

impl RxQueue for FromPeer {
    fn receive(&mut self, pool: &mut Pool, batch: &mut Batch, _: &Drops) {
        while !self.0.has_stopped.load(SeqCst) && batch.len() < BATCH {
            let (mut packet, number) = (pool.take(FRAME_LEN), self.0.offered.fetch_add(1, SeqCst));
            packet.bytes_mut().fill(0xff);
            packet.bytes_mut()[NUMBER_AT..].copy_from_slice(&number.to_ne_bytes());
            batch.push(packet);
        }
    }

    fn readiness(&self) -> Vec<BorrowedFd<'_>> {
        vec![self.1.as_fd()]
    }
}

struct ToPeer(Arc<Peer>);

impl TxQueue for ToPeer {
    fn transmit(&mut self, packets: &mut [Box<Packet>], _: &mut Pool, _: &Drops) -> Tally {
        for packet in packets {
            let number = u64::from_ne_bytes(packet.bytes()[NUMBER_AT..].try_into().unwrap());
            let _ = self.0.returned_in_order.compare_exchange(number, number + 1, SeqCst, SeqCst);
        }
        Tally::default()
    }
}

fn attach(dataplane: &Dataplane, name: &str) -> Arc<Peer> {
    let peer = Arc::<Peer>::default();
    let rx = Box::new(FromPeer(Arc::clone(&peer), UnixDatagram::unbound().unwrap()));
    let tx = Box::new(ToPeer(Arc::clone(&peer)));
    let port = dataplane.add_port(name);
    port.set_mtu(1500);
    dataplane.open_port(&port, PortIo { rx: vec![rx], tx: vec![tx], ..PortIo::default() });
    peer
}

/// `wanted` has the number of queues of each thread that runs.
#[track_caller]
fn balance_until(dataplane: &Dataplane, wanted: &[usize]) {
    let start = Instant::now();
    let counts = || Vec::from_iter(dataplane.assignments().iter().map(|it| it.queues.len()));
    while counts() != wanted {
        assert!(start.elapsed() < Duration::from_secs(60), "the threads have {:?}", counts());
        thread::sleep(Duration::from_millis(20));
        dataplane.balance();
    }
}

#[test]
fn a_load_gets_another_thread_and_gives_it_back_with_no_frame_lost_or_out_of_order() {
    let dataplane = Dataplane::new(Arc::default());
    let threads = vec![ThreadSpec::default(); 3];
    let config = ThreadConfig { threads, ..ThreadConfig::default() };
    dataplane.run_threads(&Arc::new(Reflect), config).unwrap();
    let peers = ["a", "b"].map(|name| attach(&dataplane, name));
    assert_eq!(dataplane.assignments().len(), 1);

    balance_until(&dataplane, &[1, 1]);
    dataplane.sync();
    peers.iter().for_each(|peer| peer.has_stopped.store(true, SeqCst));
    balance_until(&dataplane, &[2, 0]);
    dataplane.stop_threads();
    for peer in peers {
        let offered = peer.offered.load(SeqCst);
        assert!(offered > 0);
        assert_eq!(peer.returned_in_order.load(SeqCst), offered);
    }
}
