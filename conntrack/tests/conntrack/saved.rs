//! Connections across a restart.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use vswitch_conntrack::{
    CommitError, ConnectionFeed, ConnectionReplica, Conntrack, Filter, Helper, Masked,
    RecordMemory, Request, SavedConnections, Zone,
};

use crate::frames::{Segment, tcp, tcp_carrying, udp};
use crate::tracker::{CLIENT, SERVER, Tracker, commit, dnat, nat, packet, snat, state, to};

const FTP: &str = "10.0.0.2:21";
const PUBLIC: &str = "192.168.100.200:4000";

fn save(tracker: &Tracker) -> Vec<u8> {
    let mut bytes = Vec::new();
    tracker.ct.save(tracker.now, &mut bytes);
    bytes
}

fn restart(tracker: &mut Tracker, downtime: u64) {
    let saved = SavedConnections::decode(&save(tracker)).unwrap();
    tracker.wait(downtime);
    tracker.ct = Conntrack::default();
    tracker.ct.restore(saved, tracker.now);
}

/// Frames whose fate depends on all that a connection remembers, each with its verdict.
fn script() -> Vec<(Vec<u8>, Request, &'static str)> {
    let text = |src, dst, flags, [seq, ack]: [u32; 2], text: &str| {
        tcp_carrying(src, dst, Segment { flags, seq, ack, ..Segment::default() }, text.as_bytes())
    };
    let (mark, label) = (Masked { value: 5, mask: !0 }, Masked { value: 1 << 100, mask: !0 });
    let ftp = Request { helper: Some(Helper::Ftp), mark, label, ..snat(0, to("192.168.100.200")) };
    let (service, client) = ("[fd00::10]:53", "[fd00::1]:4000");
    vec![
        (udp(client, service), dnat(7, to("[fd00::2]:5353")), "new|dnat"),
        (udp(client, service), nat(7), "new|dnat"),
        (udp("[fd00::2]:5353", client), nat(7), "est|rpl|snat"),
        (udp(client, service), nat(7), "est|dnat"),
        (tcp(CLIENT, FTP, "S"), ftp, "new|snat"),
        (text(FTP, PUBLIC, "S.", [0, 1], ""), nat(0), "est|rpl|dnat"),
        (text(CLIENT, FTP, ".", [1, 1], "PORT 10,0,0,1,19,136\r\n"), nat(0), "est|snat"),
        (text(CLIENT, FTP, ".", [1 << 30, 1], "far ahead"), nat(0), "inv"),
        (text(CLIENT, FTP, ".", [1, 1], "PORT 10,0,0,1,19,136\r\n"), nat(0), "est|snat"),
        (text(FTP, PUBLIC, ".", [1, 30], "200\r\n"), nat(0), "est|rpl|dnat"),
        (tcp("10.0.0.2:20", "192.168.100.200:5000", "S"), commit(0), "new|rel"),
        (tcp("10.0.0.2:20", "192.168.100.200:5000", "S"), nat(0), "new|rel|dnat"),
        (text(CLIENT, FTP, "F.", [23, 6], ""), nat(0), "est|snat"),
    ]
}

#[test]
fn a_restart_between_any_two_packets_changes_nothing() {
    let (mut steady, mut restarted) = <(Tracker, Tracker)>::default();
    [&steady, &restarted].iter().for_each(|tracker| tracker.ct.set_tcp_sequence_check(true));
    for (frame, request, verdict) in script() {
        let requests = [request];
        let [wanted, got] = [&steady, &restarted].map(|tracker| tracker.run(&frame, &requests));
        assert_eq!(state(&got), verdict);
        assert_eq!((got.bytes(), got.key), (wanted.bytes(), wanted.key));
        steady.wait(1);
        restart(&mut restarted, 1);
        for zone in [0, 7] {
            let dump = |tracker: &Tracker| tracker.ct.dump(Some(Zone(zone)), tracker.now);
            assert_eq!(dump(&restarted), dump(&steady));
        }
    }
}

struct Records(Vec<AtomicU64>);

impl RecordMemory for Records {
    fn words(&self) -> &[AtomicU64] {
        &self.0
    }
}

fn crash(tracker: &mut Tracker, records: &Records) {
    let mut unrecorded = Vec::new();
    tracker.ct.save_unrecorded(tracker.now, &mut unrecorded);
    let bytes = Vec::from_iter(records.0.iter().flat_map(|word| word.load(Relaxed).to_ne_bytes()));
    let saved = SavedConnections::decode(&unrecorded).unwrap().with_records(
        &bytes,
        &tracker.ct,
        tracker.now,
    );
    tracker.ct = Conntrack::default();
    tracker.ct.restore(saved.unwrap(), tracker.now);
}

/// Runs the script on a tracker that `replace` puts another in the place of, around each packet.
fn assert_same_verdicts(mut replace: impl FnMut(&mut Tracker, &mut dyn FnMut(&Tracker))) {
    let (steady, mut replaced) = <(Tracker, Tracker)>::default();
    for (frame, request, _) in script() {
        replace(&mut replaced, &mut |tracker| {
            let [wanted, got] =
                [&steady, tracker].map(|it| it.run(&frame, std::slice::from_ref(&request)));
            assert_eq!((got.bytes(), got.key), (wanted.bytes(), wanted.key));
        });
        assert_eq!(replaced.dump(), steady.dump());
    }
    let flush = |tracker: &Tracker| tracker.ct.flush(&Filter::default());
    replace(&mut replaced, &mut |tracker| flush(tracker));
    assert_eq!(replaced.dump().len(), 0);
}

#[test]
fn a_crash_between_any_two_packets_changes_no_verdict() {
    assert_same_verdicts(|tracker, pass_packet| {
        let records = Arc::new(Records((0..4096).map(|_| AtomicU64::new(0)).collect()));
        tracker.ct.record_in(Arc::clone(&records) as _);
        pass_packet(tracker);
        crash(tracker, &records);
    });
}

#[test]
fn nor_does_a_take_over_that_a_packet_falls_into() {
    assert_same_verdicts(|tracker, pass_packet| {
        let (new, mut replica) = (Conntrack::default(), ConnectionReplica::default());
        let feed = ConnectionFeed::new(&tracker.ct);
        replica.apply(&new, &feed.take(tracker.now), tracker.now).unwrap();
        pass_packet(tracker);
        replica.apply(&new, &feed.take(tracker.now), tracker.now).unwrap();
        assert!(feed.take(tracker.now).is_empty());
        drop(feed);
        tracker.ct = new;
    });
}

#[test]
fn connections_age_while_the_switch_is_down() {
    let mut tracker = Tracker::default();
    tracker.commit(&udp(CLIENT, SERVER));
    restart(&mut tracker, 29);
    assert_eq!(tracker.dump().len(), 1);
    restart(&mut tracker, 1);
    assert_eq!(tracker.dump().len(), 0);
}

#[test]
fn limits_return_and_so_do_the_connections_that_are_older_than_them() {
    let mut tracker = Tracker::default();
    tracker.commit(&udp(CLIENT, SERVER));
    tracker.commit(&tcp(CLIENT, SERVER, "S"));
    tracker.ct.set_zone_limit(Zone(0), 1);
    tracker.ct.set_default_zone_limit(9);
    tracker.ct.set_max_connections(50);
    restart(&mut tracker, 0);
    let ct = &tracker.ct;
    assert_eq!((tracker.dump().len(), ct.default_zone_limit(), ct.max_connections()), (2, 9, 50));
    let third = ct.execute(&mut packet(&udp(CLIENT, FTP)), &commit(0), tracker.now);
    assert_eq!(third, Err(CommitError::ZoneLimit));
}

#[test]
fn a_changed_byte_is_refused_or_harmless() {
    let tracker = Tracker::default();
    tracker.ct.set_tcp_sequence_check(true);
    script().into_iter().take(7).for_each(|(frame, request, _)| {
        tracker.run(&frame, &[request]);
    });
    let (good, script, mut refused) = (save(&tracker), script(), 0);
    for (at, flip) in (0..good.len()).flat_map(|at| [(at, 1), (at, 0x7f)]) {
        let mut bytes = good.clone();
        bytes[at] ^= flip;
        let Ok(saved) = SavedConnections::decode(&bytes) else {
            refused += 1;
            continue;
        };
        let ct = Conntrack::default();
        ct.restore(saved, tracker.now);
        for (frame, request, _) in &script {
            let _ = ct.execute(&mut packet(frame), request, tracker.now);
        }
    }
    assert!(refused > 0);
}
