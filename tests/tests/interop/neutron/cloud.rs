//! Neutron's server with its database and message queue, and compute hosts that run its Open vSwitch agent.

use serde_json::{Value, json};
use vswitch_tests::{Host, Process, Switch, wait_until};

use crate::{assert_no_complaints, assert_not_logged, await_listener, confine};

/// A command line for one of Neutron's entry points. Debian's packages of its programs start services.
fn program(module: &str) -> String {
    format!("/usr/bin/python3 -c 'from {module} import main; main()' --config-file neutron.conf")
}

pub struct Cloud {
    _daemons: [Process; 3],
    network: Value,
    central: Host,
}

pub struct Compute {
    name: String,
    agent: Process,
    pub switch: Switch,
}

/// A namespace that stands for a virtual machine.
pub struct Instance {
    pub port: String,
    pub address: String,
    pub host: Host,
}

impl Cloud {
    /// With one VXLAN network.
    pub fn start() -> Self {
        let central = Host::new();
        central.sh("ip link add underlay type bridge");
        central.configure("underlay", "192.0.2.100/24");
        central.write("neutron.conf", include_str!("neutron.conf"));
        central.write("api-paste.ini", include_str!("api-paste.ini"));
        central.write("rabbitmq.conf", "loopback_users = none\n");
        let queue = confine(
            &central,
            "env HOME=$PWD RABBITMQ_NODENAME=rabbit@localhost RABBITMQ_CONFIG_FILE=$PWD/rabbitmq.conf \
             RABBITMQ_MNESIA_BASE=$PWD/queue RABBITMQ_LOGS=- RABBITMQ_LOG_BASE=$PWD \
             RABBITMQ_ENABLED_PLUGINS_FILE=$PWD/plugins /usr/lib/rabbitmq/bin/rabbitmq-server",
        );
        central.sh("mkdir -p data/neutron");
        let database = confine(
            &central,
            "mariadbd --no-defaults --user root --datadir $PWD/data --socket $PWD/mariadb.sock \
             --bind-address 127.0.0.1 --skip-grant-tables --innodb-flush-method nosync",
        );
        await_listener(&central, 3306);
        let mut migration =
            confine(&central, &format!("{} upgrade heads", program("neutron.db.migration.cli")));
        assert!(migration.await_exit().success());
        await_listener(&central, 5672);
        let server = confine(&central, &program("neutron.cmd.eventlet.server"));
        await_listener(&central, 9696);

        let mut cloud = Self { _daemons: [server, queue, database], network: Value::Null, central };
        cloud.network = cloud.create("networks", json!({"network": {}}))["id"].take();
        let subnet = json!({"network_id": cloud.network, "cidr": "10.0.0.0/24", "ip_version": 4});
        cloud.create("subnets", json!({"subnet": subnet}));
        cloud
    }

    /// A host with an empty database, on which the agent then starts.
    pub fn add_compute(&self, number: usize) -> Compute {
        let (name, switch) = (format!("compute{number}"), Switch::start());
        self.central.connect(&name, &switch, "eth0", "");
        self.central.sh(&format!("ip link set {name} master underlay"));
        switch.configure("eth0", &format!("192.0.2.{number}/24"));
        switch.write("neutron.conf", include_str!("neutron.conf"));
        switch.write(
            "host.conf",
            &format!("[DEFAULT]\nhost = {name}\n[ovs]\nlocal_ip = 192.0.2.{number}"),
        );
        let agent = program("neutron.cmd.eventlet.plugins.ovs_neutron_agent");
        let mut agent = confine(&switch, &format!("{agent} --config-file host.conf"));
        wait_until("the agent to report", || {
            agent.assert_running();
            self.request("GET", &format!("agents?host={name}"), &Value::Null) != json!([])
        });
        Compute { name, agent, switch }
    }

    /// Plugs a port in as Nova does, and waits until the agent has reported it.
    pub fn add_instance(&self, compute: &Compute, mut settings: Value) -> Instance {
        settings["network_id"] = self.network.clone();
        settings["binding:host_id"] = json!(compute.name);
        settings["device_owner"] = json!("compute:nova");
        let port = self.create("ports", json!({"port": settings}));
        let text = |value: &Value| value.as_str().expect("text").to_owned();
        let (id, mac) = (text(&port["id"]), text(&port["mac_address"]));
        let (device, address) =
            (format!("tap{}", &id[..11]), text(&port["fixed_ips"][0]["ip_address"]));

        let host = compute.switch.pod(&device, "mtu 1450", &format!("{address}/24"));
        host.sh(&format!("ip link set eth0 address {mac}"));
        let ids = format!("external_ids:iface-id={id} external_ids:attached-mac='\"{mac}\"'");
        compute.switch.add_port("br-int", &device, &ids);
        let status = || self.request("GET", &format!("ports/{id}"), &Value::Null)["status"].take();
        wait_until("the port to be active", || status() == "ACTIVE");
        Instance { port: id, address, host }
    }

    #[track_caller]
    pub fn create(&self, collection: &str, body: Value) -> Value {
        self.request("POST", collection, &body)
    }

    /// Returns the only member of the reply, if there is one.
    #[track_caller]
    pub fn request(&self, method: &str, path: &str, body: &Value) -> Value {
        self.central.write("body", &if body.is_null() { String::new() } else { body.to_string() });
        let reply = self.central.sh(&format!(
            "curl --silent --fail-with-body --noproxy '*' --request {method} --json @body \
                 'http://127.0.0.1:9696/{path}' >reply || {{ cat reply >&2; exit 1; }}
             cat reply"
        ));
        let reply: Value = reply.parse().unwrap_or_default();
        reply.as_object().and_then(|it| it.values().next().cloned()).unwrap_or_default()
    }
}

impl Compute {
    #[track_caller]
    pub fn assert_healthy(&mut self) {
        self.agent.assert_running();
        // The agent sets its manager only once it has found that there is none.
        let harmless = ["to retrieve schema: Connection refused"];
        assert_not_logged(&self.agent, &[" ERROR ", " CRITICAL ", "Traceback"], &harmless);
        assert_no_complaints(&self.switch);
    }
}
