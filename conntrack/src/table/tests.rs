use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use etherparse::PacketBuilder;
use vswitch_packet::{Pool, Time, VlanLimit};

use super::Page;
use crate::{Conntrack, Filter, Request, Zone};

#[test]
fn flushing_a_zone_touches_no_connection_of_another() {
    let (ct, mut frame) = (Conntrack::default(), Vec::new());
    for port in 0..1000 {
        frame.clear();
        let headers = PacketBuilder::ethernet2([2; 6], [4; 6]).ipv4([10; 4], [11; 4], 64);
        headers.udp(port, 53).write(&mut frame, &[]).unwrap();
        let mut packet = Pool::default().copy_in(&frame);
        packet.extract(VlanLimit::One);
        let request = Request { zone: Zone(port % 2), commit: true, ..Request::default() };
        ct.execute(&mut packet, &request, Time(0)).unwrap();
    }
    thread::scope(|scope| {
        let cells = (0..ct.table.slab.page_count()).map(Page).flat_map(Page::cells);
        let mut held: Vec<_> = cells.filter_map(|cell| ct.table.lock(cell)).collect();
        held.retain(|entry| entry.original().zone() == Zone(0));
        assert_eq!(held.len(), 500);
        let (ct, (done, finished)) = (&ct, mpsc::channel());
        scope.spawn(move || {
            ct.flush(&Filter { zone: Some(Zone(1)), ..Filter::default() });
            done.send(())
        });
        finished.recv_timeout(Duration::from_secs(60)).expect("the flush waits for no held lock");
    });
    assert_eq!(ct.len(Time(0)), 500);
}
