//! A node with three pods, and a small pipeline in Antrea's manner.

use std::net::{SocketAddr, UdpSocket};

use vswitch_tests::{Host, TIMEOUT, wait_for};

use super::node::Node;
use super::wire::{ADD, PKTPS_BURST, meter_mod};

pub const DNS_SERVICE: &str = "10.96.0.10:53";

/// Table 1 picks an endpoint, 2 translates, 3 is for policy, and 4 delivers.
const FLOWS: &str = "
    priority=200,arp actions=NORMAL
    priority=200,ip actions=ct(table=1,zone=65520,nat)
    priority=0 actions=drop
    table=1,priority=200,ct_state=+new+trk,udp,nw_dst=10.96.0.10,tp_dst=53 actions=group:1
    table=1,priority=190,ct_state=+new+trk,ip actions=ct(commit,table=3,zone=65520)
    table=1,priority=190,ct_state=+est+trk,ip actions=goto_table:3
    table=2,udp,reg3=0 actions=ct(commit,table=3,zone=65520,nat(dst=10.10.0.3:53))
    table=2,udp,reg3=1 actions=ct(commit,table=3,zone=65520,nat(dst=10.10.0.4:53))
    table=3,priority=0 actions=goto_table:4
    table=3,priority=1,icmp actions=meter:256,goto_table:4
    table=4,ip,nw_dst=10.10.0.1 actions=set_field:02:00:00:00:00:01->eth_dst,output:antrea-gw0
    table=4,ip,nw_dst=10.10.0.2 actions=set_field:02:00:00:00:00:02->eth_dst,output:client
    table=4,ip,nw_dst=10.10.0.3 actions=set_field:02:00:00:00:00:03->eth_dst,output:server0
    table=4,ip,nw_dst=10.10.0.4 actions=set_field:02:00:00:00:00:04->eth_dst,output:server1";

pub struct Cluster {
    pub node: Node,
    /// 10.10.0.2.
    pub client: Host,
    /// 10.10.0.3 and 10.10.0.4.
    pub servers: [Host; 2],
}

impl Cluster {
    /// With the pipeline installed.
    pub fn start() -> Self {
        let mut cluster = Self::wire(Node::start());
        install(&mut cluster.node);
        cluster
    }

    /// Adds the ports, and no flow.
    pub fn wire(mut node: Node) -> Self {
        node.add_tunnel(32768);
        node.add_gateway(32769, "02:00:00:00:00:01", "10.10.0.1");
        let [client, servers @ ..] =
            [("client", 2), ("server0", 3), ("server1", 4)].map(|(name, n)| {
                node.add_pod(name, &format!("02:00:00:00:00:0{n}"), &format!("10.10.0.{n}"))
            });
        Self { node, client, servers }
    }
}

/// What the agent sends on a new connection. The Service's endpoint is the first server.
pub fn install(node: &mut Node) {
    node.of.delete_groups_and_meters();
    node.of.send(&meter_mod(ADD, 256, PKTPS_BURST, 5000, 10_000));
    node.of.commit_with_groups(&service_group(0), FLOWS);
}

pub fn service_group(server: usize) -> String {
    format!(
        "group_id=1,type=select,bucket=weight:100,actions=set_field:{server}->reg3,resubmit(,2)"
    )
}

/// A client of the Service that keeps its port, and a socket on each server.
pub struct Dns {
    pub client: UdpSocket,
    pub servers: [UdpSocket; 2],
}

impl Dns {
    pub fn bind(cluster: &Cluster) -> Self {
        let bind = |host: &Host, port| host.bind(|| UdpSocket::bind(("0.0.0.0", port)));
        let client = bind(&cluster.client, 0);
        client.set_read_timeout(Some(TIMEOUT)).unwrap();
        let servers = cluster.servers.each_ref().map(|host| bind(host, 53));
        servers.iter().for_each(|server| server.set_nonblocking(true).unwrap());
        Self { client, servers }
    }

    /// Sends a query and has it answered. Returns which server did so.
    pub fn query(&self) -> usize {
        self.client.send_to(b"query", DNS_SERVICE).unwrap();
        wait_for("the query", || {
            self.servers.iter().position(|server| {
                let asked = server.recv_from(&mut [0; 8]);
                asked.map(|(_, client)| server.send_to(b"answer", client).unwrap()).is_ok()
            })
        })
    }

    /// The client's next datagram, and its source.
    pub fn receive(&self) -> (String, SocketAddr) {
        let mut payload = [0; 64];
        let (len, source) = self.client.recv_from(&mut payload).expect("a datagram arrives");
        (String::from_utf8_lossy(&payload[..len]).into(), source)
    }

    #[track_caller]
    pub fn assert_answered(&self) {
        assert_eq!(self.receive(), ("answer".into(), DNS_SERVICE.parse().unwrap()));
    }

    /// A whole exchange. Returns which server answered.
    #[track_caller]
    pub fn resolve(&self) -> usize {
        let server = self.query();
        self.assert_answered();
        server
    }
}
