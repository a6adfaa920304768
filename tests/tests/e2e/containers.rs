//! The switch in an unprivileged container, where it may load no BPF and force no buffer's size.

use vswitch_tests::{Host, require};

const IN_CONTAINER: &str = r#"
    mount -t tmpfs none /run
    vswitchd 2>log &
    ovs-vsctl --retry add-br br0 -- add-port br0 tun0 \
        -- set Interface tun0 type=geneve options:remote_ip=192.0.2.1
    ip netns add pod
    ip link add name pod up type veth peer eth0 netns pod
    ip -n pod address add 10.0.0.1/24 dev eth0
    ip -n pod link set eth0 up
    ovs-vsctl add-port br0 pod
    ip address add 10.0.0.2/24 dev br0
    ip link set br0 up
    head -c 3000000 /dev/urandom >sent
    ip netns exec pod socat -u TCP-LISTEN:80 CREATE:received &
    socat -u OPEN:sent TCP:10.0.0.1:80,retry=30
    wait $!
    cmp sent received
    vswitchctl show
    ovs-appctl exit
"#;

#[test]
fn ports_open_and_say_what_they_lack() {
    require!("socat", "unshare");
    let host = Host::new();
    host.write("script", IN_CONTAINER);
    let container = "unshare --user --map-root-user --net --mount --pid --fork --kill-child";
    let shown = host.sh(&format!("{container} sh -e script"));
    assert!(!shown.contains("error:"), "{shown}");
    assert!(
        shown.contains("io: af_packet (no ring)") && shown.contains("grant CAP_BPF"),
        "{shown}"
    );
}
