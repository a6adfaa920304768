//! Ports that open, close, fail and lose their devices.

use std::net::UdpSocket;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{self, Command, Output};
use std::{env, fs};

use aya::programs::{Xdp, XdpMode};
use vswitch_dataplane::DropReason;
use vswitch_netdev::host::{Link, Watcher};
use vswitch_netdev::{Error, PortKind, Ports};
use xsk_rs::config::{LibxdpFlags, SocketConfig};

use crate::host::until;
use crate::sandbox::{Pod, runtime, sandbox, sh};
use crate::wiring::{
    INTERNAL, Port, QUIET, VETH_KINDS, Wire, await_link, await_state, frames, ports,
};

async fn refusal(ports: &Ports, name: &str, kind: PortKind) -> Error {
    ports.open(name, kind).await.err().expect("opening should fail")
}

/// Polls as a thread would that never gives up on a ready port, and checks that it gets to sleep.
#[track_caller]
fn assert_falls_quiet(port: &mut Port) {
    for _ in 0..10_000 {
        if !port.is_ready_within(QUIET) {
            return;
        }
        port.poll();
    }
    panic!("the port stays ready");
}

const CHILD_FLAG: &str = "VSWITCH_TEST_CHILD";

fn is_child() -> bool {
    env::var_os(CHILD_FLAG).is_some()
}

/// Runs one test in a process of its own, in the calling thread's namespace.
fn run_child(test: &str) -> Output {
    let mut child = Command::new(env::current_exe().unwrap());
    child.args(["--exact", test]).env(CHILD_FLAG, "1").output().unwrap()
}

/// Whether the process is one that runs only this test. If it is not, runs one that is.
fn is_alone(test: &str) -> bool {
    if is_child() {
        return true;
    }
    let output = run_child(test);
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(report.contains("ok. 1 passed"), "{report}");
    false
}

#[test]
fn the_host_is_cut_off_from_opening_until_release() {
    for kind in VETH_KINDS {
        sandbox(async || {
            let pod = Pod::with("p0", "address 2:0:0:0:0:2");
            sh("ip addr add 10.0.0.2/24 dev p0");
            pod.sh("ip addr add 10.0.0.1/24 dev eth0");
            pod.sh("ip neigh add 10.0.0.2 dev eth0 lladdr 2:0:0:0:0:2");
            let host = UdpSocket::bind("10.0.0.2:53").unwrap();
            host.set_read_timeout(Some(QUIET)).unwrap();
            let sender = pod.enter(|| UdpSocket::bind("10.0.0.1:0").unwrap());
            let reaches_host = || {
                pod.enter(|| await_link("eth0"));
                sender.send_to(b"?", "10.0.0.2:53").unwrap();
                host.recv(&mut [0]).is_ok()
            };
            assert!(reaches_host());

            let mut port = Port::open("p0", kind).await;
            assert!(!reaches_host());
            assert_eq!(port.receive(1).len(), 1);
            drop(port);
            assert!(!reaches_host());

            let other = Ports::new(Path::new("/run/other"));
            other.release("p0").await.unwrap();
            assert!(!reaches_host());
            assert!(other.unreleased().await.unwrap().is_empty());
            assert_eq!(ports().unreleased().await.unwrap(), ["p0"]);

            ports().release("p0").await.unwrap();
            assert!(reaches_host());
            assert!(ports().unreleased().await.unwrap().is_empty());
        });
    }
}

#[test]
fn a_device_reopens_at_once_and_leaks_nothing() {
    sandbox(async || {
        if !is_alone("lifecycle::a_device_reopens_at_once_and_leaks_nothing") {
            return;
        }
        let pod = Pod::new("p0");
        let wire = Wire::in_pod(&pod);
        let mut held = Vec::new();
        for _ in 0..10 {
            for kind in VETH_KINDS {
                Port::open("p0", kind).await.exchange(&wire, &frames(2, 60));
            }
            drop(Port::open("gw0", INTERNAL).await);
            ports().release("gw0").await.unwrap();
            // The runtime closes netlink connections when it next has a moment.
            tokio::time::sleep(QUIET / 10).await;
            let maps = fs::read_to_string("/proc/self/maps").unwrap();
            let shared = maps.lines().filter(|line| line.contains(" rw-s ")).count();
            held.push((fs::read_dir("/proc/self/fd").unwrap().count(), shared));
        }
        assert!(held.iter().all(|&now| now == (held[0].0, 0)), "{held:?}");
        assert!(!sh("ip link show p0").contains("xdp"));
        assert_eq!(sh("nft list ruleset").matches("chain p0").count(), 1);
    });
}

#[test]
fn a_stacked_device_is_promiscuous_while_open() {
    sandbox(async || {
        // A child that another test is starting would hold a copy of the port's socket.
        if !is_alone("lifecycle::a_stacked_device_is_promiscuous_while_open") {
            return;
        }
        let pod = Pod::new("base");
        sh("ip link add p0 up link base type macvlan");
        for kind in VETH_KINDS {
            let mut port = Port::open("p0", kind).await;
            assert!(sh("ip -d link show p0").contains("promiscuity 1"));
            port.exchange(&Wire::in_pod(&pod), &frames(50, 200));
            drop(port);
            assert!(sh("ip -d link show p0").contains("promiscuity 0"));
        }
    });
}

#[test]
fn a_port_survives_its_link_going_down() {
    for kind in VETH_KINDS {
        sandbox(async || {
            let pod = Pod::with("p0", "mtu 3000");
            let mut port = Port::open("p0", kind).await;
            Wire::in_pod(&pod).send(&frames(2, 3000));
            assert!(port.is_ready_within(QUIET));
            sh("ip link set p0 down");
            assert_eq!(port.poll().len(), 2);
            assert_falls_quiet(&mut port);
            assert_eq!(port.send(&frames(600, 60)).packets, 0);
            assert_eq!(port.drops(), [(DropReason::TxFailed, 600)]);

            sh("ip link set p0 up");
            pod.enter(|| await_link("eth0"));
            await_link("p0");
            // Nothing that was dropped comes first.
            let wire = Wire::in_pod(&pod);
            port.exchange(&wire, &frames(600, 80));
        });
    }
}

#[test]
fn nothing_counts_as_sent_without_a_carrier() {
    for kind in VETH_KINDS {
        sandbox(async || {
            let pod = Pod::with("p0", "mtu 3000");
            let mut port = Port::open("p0", kind).await;
            pod.sh("ip link set eth0 down");
            await_state("p0", "NO-CARRIER");
            assert_eq!(port.send(&[frames(50, 60), frames(50, 3000)].concat()).packets, 0);
            assert_eq!(port.drops(), [(DropReason::TxFailed, 100)], "{kind:?}");
        });
    }
}

#[test]
fn a_deleted_device_leaves_a_quiet_port() {
    for kind in VETH_KINDS {
        sandbox(async || {
            let pod = Pod::new("p0");
            let mut port = Port::open("p0", kind).await;
            Wire::in_pod(&pod).send(&frames(100, 60));
            sh("ip link del p0");
            assert_falls_quiet(&mut port);
            assert_eq!(port.send(&frames(1000, 60)).packets, 0);
            assert_eq!(port.drops(), [(DropReason::TxFailed, 1000)]);
            drop(port);
            ports().release("p0").await.unwrap();
            assert_eq!(sh("nft list ruleset"), "");

            let pod = Pod::new("p0");
            Port::open("p0", kind).await.exchange(&Wire::in_pod(&pod), &frames(2, 60));
        });
    }
}

#[test]
fn only_afxdp_needs_reopening_for_larger_frames() {
    for kind in VETH_KINDS {
        sandbox(async || {
            let pod = Pod::new("p0");
            let mut port = Port::open("p0", kind).await;
            let mut link: Link = port.attachment.link.clone();
            for (mtu, outgrown) in [(1770, false), (3000, kind == PortKind::AfXdp)] {
                sh(&format!("ip link set p0 mtu {mtu}"));
                pod.sh(&format!("ip link set eth0 mtu {mtu}"));
                link.mtu = mtu;
                assert_eq!(port.attachment.needs_reopen(&link), outgrown);
                let (wire, frames) = (Wire::in_pod(&pod), frames(3, mtu as usize + 14));
                if outgrown {
                    wire.send(&frames);
                    assert!(!port.is_ready_within(QUIET));
                    assert_eq!(port.drops(), [(DropReason::RxTooLong, 3)]);
                    drop(port);
                    port = Port::open("p0", kind).await;
                }
                port.exchange(&wire, &frames);
            }
        });
    }
}

#[test]
fn one_running_switch_has_a_device() {
    for kind in VETH_KINDS {
        sandbox(async || {
            let _pod = Pod::new("p0");
            let other = Ports::new(Path::new("/run/other"));
            let port = Port::open("p0", kind).await;
            let error = refusal(&other, "p0", PortKind::System).await;
            assert!(matches!(error, Error::Claimed(pid) if pid as u32 == process::id()), "{error}");
            drop(port);
            other.open("p0", kind).await.unwrap();
            assert!(ports().unreleased().await.unwrap().is_empty());
        });
    }
}

#[test]
fn unsuitable_devices_are_refused_and_left_alone() {
    sandbox(async || {
        let _pod = Pod::new("p0");
        sh("ip link add name br0 type bridge; ip link set p0 master br0");
        for kind in VETH_KINDS {
            assert!(matches!(refusal(&ports(), "absent", kind).await, Error::NoDevice));
            assert!(matches!(refusal(&ports(), "lo", kind).await, Error::NotEthernet));
            assert!(matches!(refusal(&ports(), "p0", kind).await, Error::Enslaved));
        }
        for name in ["", "..", "a/b", "gw%d", "two words", "sixteen-letters!", "nul\0"] {
            assert!(matches!(refusal(&ports(), name, INTERNAL).await, Error::BadName), "{name}");
        }
        assert!(ports().unreleased().await.unwrap().is_empty());
    });
}

#[test]
fn missing_privilege_names_the_capabilities() {
    sandbox(async || {
        if !is_alone("lifecycle::missing_privilege_names_the_capabilities") {
            return;
        }
        let _pod = Pod::new("p0");
        nix::unistd::setuid(65534.into()).unwrap();
        for (name, kind) in [("p0", PortKind::System), ("p0", PortKind::AfXdp), ("gw0", INTERNAL)] {
            let message = refusal(&ports(), name, kind).await.to_string();
            assert!(message.contains("CAP_NET_ADMIN"), "{kind:?}: {message}");
        }
    });
}

#[test]
fn a_killed_switch_leaves_only_the_isolation() {
    if is_child() {
        let _port = runtime().block_on(Port::open("p0", PortKind::AfXdp));
        sh(&format!("ip link show p0 | grep xdp; kill -KILL {}", process::id()));
    }
    sandbox(async || {
        let pod = Pod::new("p0");
        let child = run_child("lifecycle::a_killed_switch_leaves_only_the_isolation");
        assert_eq!(child.status.signal(), Some(libc::SIGKILL), "{child:?}");
        assert!(!sh("ip link show p0").contains("xdp"));
        assert_eq!(ports().unreleased().await.unwrap(), ["p0"]);
        Port::open("p0", PortKind::AfXdp).await.exchange(&Wire::in_pod(&pod), &frames(2, 60));
    });
}

#[test]
fn another_xdp_program_is_left_in_place() {
    sandbox(async || {
        let _pod = Pod::new("p0");
        let object = aya::include_bytes_aligned!(concat!(env!("OUT_DIR"), "/redirect.o"));
        let mut object = aya::Ebpf::load(object).unwrap();
        let program: &mut Xdp = object.program_mut("vswitch").unwrap().try_into().unwrap();
        program.load().unwrap();
        program.attach("p0", XdpMode::Skb).unwrap();
        assert!(matches!(refusal(&ports(), "p0", PortKind::AfXdp).await, Error::XdpBusy));
        assert!(sh("ip link show p0").contains("xdpgeneric"));
    });
}

#[test]
#[expect(unsafe_code)]
fn a_busy_queue_is_named_and_nothing_is_left_attached() {
    sandbox(async || {
        let _pod = Pod::with("p0", "numrxqueues 2 numtxqueues 2");
        let (umem, _) =
            xsk_rs::Umem::new(Default::default(), 8.try_into().unwrap(), false).unwrap();
        let no_program = LibxdpFlags::XSK_LIBXDP_FLAGS_INHIBIT_PROG_LOAD;
        let config = SocketConfig::builder().libxdp_flags(no_program).build();
        // SAFETY: the memory has no other socket, and libxdp is told to load no program.
        let _socket =
            unsafe { xsk_rs::Socket::new(config, &umem, &"p0".parse().unwrap(), 1) }.unwrap();
        assert!(matches!(refusal(&ports(), "p0", PortKind::AfXdp).await, Error::QueueBusy(1)));
        assert!(!sh("ip link show p0").contains("xdp"));
        assert!(ports().unreleased().await.unwrap().is_empty());
    });
}

#[test]
fn frames_leave_through_the_qdisc() {
    sandbox(async || {
        let pod = Pod::new("p0");
        let mut port = Port::open("p0", PortKind::System).await;
        sh("tc qdisc add dev p0 root pfifo");
        port.exchange(&Wire::in_pod(&pod), &frames(5, 100));
        assert!(sh("tc -s qdisc show dev p0 root").contains("Sent 500 bytes 5 pkt"));
    });
}

#[test]
fn a_veth_is_reopened_to_obey_its_ingress_filters() {
    sandbox(async || {
        let pod = Pod::new("p0");
        let plain = Port::open("p0", PortKind::System).await.attachment;
        let (watcher, index) = (&mut Watcher::start().await.unwrap(), plain.link.index);
        assert!(!plain.needs_reopen(&watcher.snapshot().links[&index]));
        // It drops the frames of 100 bytes.
        sh("tc qdisc add dev p0 ingress
            tc filter add dev p0 ingress bpf da bytecode '4,128 0 0 0,21 0 1 100,6 0 0 2,6 0 0 0'");
        until(watcher, |host| plain.needs_reopen(&host.links[&index])).await;

        let (mut port, wire) = (Port::open("p0", PortKind::System).await, Wire::in_pod(&pod));
        assert_eq!(port.attachment.method, "af_packet (behind tc)");
        wire.send(&frames(5, 100));
        port.exchange(&wire, &frames(5, 101));

        sh("tc qdisc del dev p0 ingress");
        until(watcher, |host| port.attachment.needs_reopen(&host.links[&index])).await;
        drop(port);
        Port::open("p0", PortKind::System).await.exchange(&wire, &frames(5, 100));
        assert_eq!(sh("ip link show type ifb"), "");
    });
}

#[test]
fn a_change_in_the_number_of_queues_is_noticed() {
    sandbox(async || {
        let _pod = Pod::with("p0", "numrxqueues 4 numtxqueues 4");
        sh("ethtool -L p0 rx 2 tx 2");
        let port = Port::open("p0", PortKind::AfXdp).await;
        for (script, is_outdated) in [("true", false), ("ethtool -L p0 rx 4", true)] {
            sh(script);
            port.attachment.inspect(&Default::default()).await.unwrap();
            assert_eq!(port.attachment.needs_reopen(&port.attachment.link), is_outdated);
        }
    });
}
