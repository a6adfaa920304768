//! Services, with the endpoints that Kubernetes's controllers would write.

use std::net::{IpAddr, SocketAddr};

use serde_json::{Value, json};

use super::{Cluster, Pod};

/// The TCP and UDP port of every Service, and of its endpoints.
pub const PORT: u16 = 80;
pub const NODE_PORT: u16 = 30080;

impl Cluster {
    /// Adds a Service, and waits until both nodes have it. `spec` holds any further settings.
    pub fn add_service(
        &self,
        name: &str,
        address: &str,
        pods: &[&Pod],
        mut spec: Value,
    ) -> SocketAddr {
        let ip: IpAddr = address.parse().expect("an IP address");
        let (family, field) = if ip.is_ipv4() { ("IPv4", "nw_dst") } else { ("IPv6", "ipv6_dst") };
        let ports = ["TCP", "UDP"]
            .map(|it| json!({"name": it.to_lowercase(), "protocol": it, "port": PORT}));
        let ip_of = |pod: &Pod| if ip.is_ipv4() { pod.ipv4.clone() } else { pod.ipv6.clone() };

        // Antrea v1.2 reads Endpoints; 2.x and kube-proxy read EndpointSlices.
        let addresses: Vec<_> =
            pods.iter().map(|pod| json!({"ip": ip_of(pod), "nodeName": pod.node})).collect();
        let subsets = json!([{"addresses": addresses, "ports": ports}]);
        let endpoints = json!({"metadata": {"name": name}, "subsets": subsets});
        self.control.create("api/v1/namespaces/default/endpoints", &endpoints);
        let endpoint = |pod: &&Pod| json!({"addresses": [ip_of(pod)], "nodeName": pod.node, "conditions": {"ready": true}});
        let slice = json!({
            "metadata": {"name": name, "labels": {"kubernetes.io/service-name": name}},
            "addressType": family,
            "endpoints": pods.iter().map(endpoint).collect::<Vec<_>>(),
            "ports": ports,
        });
        self.control.create("apis/discovery.k8s.io/v1/namespaces/default/endpointslices", &slice);

        spec["clusterIP"] = json!(address);
        spec["ipFamilies"] = json!([family]);
        spec["ports"] = json!(ports);
        if spec["type"] == "NodePort" {
            (0..ports.len()).for_each(|index| spec["ports"][index]["nodePort"] = json!(NODE_PORT));
        }
        let service = json!({"metadata": {"name": name}, "spec": spec});
        self.control.create("api/v1/namespaces/default/services", &service);

        for node in &self.nodes {
            for protocol in [",tcp", ",udp"] {
                node.await_flow(&[protocol, &format!("{field}={address},"), "group:"]);
            }
        }
        SocketAddr::new(ip, PORT)
    }
}
