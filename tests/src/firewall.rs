//! A host with what is hardest to move between Open vSwitch and vswitch.

/// For a bridge `br0` with an uplink and the port `pod`. The bridge is standalone, so without its flows
/// it would forward what they forbid: UDP to the pod. The host's only address is on it, and the gateway is 10.0.0.254.
pub const SET_UP: &str = "
    ovs-vsctl add-br br1 -- set bridge br1 datapath_type=\"$(ovs-vsctl get bridge br0 datapath_type)\" fail_mode=secure
    ovs-vsctl set-controller br1 tcp:127.0.0.1:1 -- add-port br1 inner -- set interface inner type=internal
    of() { ovs-ofctl -O OpenFlow15 \"$@\"; }
    of add-tlv-map br0 '{class=0x102,type=0x80,len=4}->tun_metadata0'
    of add-meter br0 meter=1,kbps,bands=type=drop,rate=100000
    of add-group br0 group_id=1,type=select,selection_method=hash,fields=ip_src,bucket=bucket_id:7,actions=normal
    of del-flows br0
    of add-flow br0 priority=9,udp,nw_dst=10.0.0.2,actions=drop
    of add-flow br0 priority=8,cookie=0x5,tun_metadata0=1,actions=drop
    of add-flow br0 priority=1,actions=meter:1,goto_table:1
    of add-flow br0 table=1,actions=group:1
    of add-flow br1 in_port=inner,actions=local
    ovs-ofctl add-flow br0 priority=7,sctp,actions=mod_vlan_vid:5,normal
    sysctl -q net.ipv4.conf.br0.rp_filter=2 net.ipv6.conf.br0.addr_gen_mode=1
    ip link set br0 up
    ip address add 10.0.0.1/24 dev br0
    ip address add fd00::1/64 dev br0 nodad
    ip route add default via 10.0.0.254 src 10.0.0.1 metric 7
    ip route add 192.0.2.0/24 table 9 nexthop via 10.0.0.253 nexthop via 10.0.0.252
    ip route add fd01::/64 via fd00::fe
    ip neighbour add 10.0.0.253 lladdr 02:00:00:00:00:fd dev br0";

/// Prints all that must be the same after a move.
pub const STATE: &str = "
    for bridge in br0 br1; do
        for version in OpenFlow10 OpenFlow15; do ovs-ofctl -O $version --no-stats dump-flows $bridge | sort; done
        for what in groups meters tlv-map; do ovs-ofctl -O OpenFlow15 dump-$what $bridge; done
        ovs-vsctl get bridge $bridge datapath_id
    done
    ovs-vsctl get controller br1 target inactivity_probe -- get open . other_config -- get interface pod ofport
    cat /sys/class/net/br0/address /sys/class/net/inner/address /proc/sys/net/ipv4/conf/br0/rp_filter
    ip -brief address show br0 scope global | xargs -n 1 | grep /
    ip route show dev br0; ip route show table 9; ip -6 route show fd01::/64; ip neighbour show nud permanent";
