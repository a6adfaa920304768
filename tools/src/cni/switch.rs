//! The ports of containers, in the switch's database.
//!
//! Each transaction touches only its own rows, so any number of plugins can run at once without
//! retrying.

use std::io::ErrorKind;
use std::time::{Duration, Instant};

use serde_json::json;
use vswitch_config::DATABASE;
use vswitch_ovsdb::{Client, ClientError, Database, Datum, Row, Transaction};

use super::attachment::Attachment;
use super::config::{Network, Settings};
use super::error::{Code, Error, Result};

/// For each call to the database. Runtimes allow an operation a minute or more.
const DATABASE_TIMEOUT: Duration = Duration::from_secs(20);

/// Keys of a port's `external_ids`.
const NETWORK: &str = "cni-network";
const CONTAINER: &str = "cni-container-id";
const INTERFACE: &str = "cni-ifname";

/// A connection, and the database as it last saw it.
pub struct Switch {
    client: Client,
    db: Database,
}

impl Switch {
    pub fn connect(network: &Network) -> Result<Self> {
        let mut client = Client::connect(&network.rundir.db_socket())?;
        let db = with_deadline(&mut client).snapshot(DATABASE)?;
        Ok(Self { client, db })
    }

    pub fn bridge(&self, name: &str) -> Result<&Row> {
        self.db.find("Bridge", "name", name).ok_or_else(|| {
            let message = format!("there is no bridge {name:?}; create it with vswitchctl add-br");
            Code::Config.because(message)
        })
    }

    /// Returns once the switch forwards through the port.
    pub fn add_port(
        &mut self,
        network: &Network,
        settings: &Settings,
        attachment: &Attachment,
    ) -> Result<()> {
        let name = &*attachment.port_name(&network.name);
        let owner = Datum::map([
            (NETWORK, &*network.name),
            (CONTAINER, &attachment.container),
            (INTERFACE, &attachment.interface),
        ]);
        let mut transaction = Transaction::default();
        let interface = transaction.insert("Interface", [("name", name.into())]);
        let port = transaction.insert(
            "Port",
            [
                ("name", name.into()),
                ("interfaces", interface.into()),
                // Without a tag the default is a trunk, which would reach every VLAN.
                ("vlan_mode", "access".into()),
                ("tag", Datum::set(settings.vlan.map(i64::from))),
                ("external_ids", owner),
            ],
        );
        transaction.mutate(self.bridge(&settings.bridge)?, "ports", "insert", port);
        self.transact(&transaction)?;
        self.await_ofport(name)?;
        self.check_port(name, settings)
    }

    /// The switch gives each new interface a number, which is -1 if it could not be opened.
    fn await_ofport(&mut self, name: &str) -> Result<()> {
        let mut transaction = Transaction::default();
        transaction.push(json!({
            "op": "wait", "table": "Interface", "where": [["name", "==", name]],
            "columns": ["ofport"], "until": "!=", "rows": [{"ofport": ["set", []]}],
        }));
        self.transact(&transaction)?;
        self.db = with_deadline(&mut self.client).snapshot(DATABASE)?;
        Ok(())
    }

    /// Checks that a port is as `settings` ask, and open.
    pub fn check_port(&self, name: &str, settings: &Settings) -> Result<()> {
        let fail = |what: &str| Err(Code::Switch.because(format!("port {name} {what}")));
        let mut ports = self.db.follow(self.bridge(&settings.bridge)?, "ports");
        let Some(port) = ports.find(|port| port.get("name").as_str() == Some(name)) else {
            return fail(&format!("is not on bridge {}", settings.bridge));
        };
        if port.get("tag").as_integer() != settings.vlan.map(i64::from) {
            return fail(&format!("has the wrong VLAN, {}", port.get("tag")));
        }
        let mut interfaces = self.db.follow(port, "interfaces");
        match interfaces.find(|it| it.get("ofport").as_integer().is_none_or(|number| number < 0)) {
            Some(closed) => fail(&format!("is not open: {}", closed.get("error"))),
            None => Ok(()),
        }
    }

    /// Deletes a port, if it existed when the database was last seen.
    pub fn delete_port(&mut self, name: &str) -> Result<()> {
        let Some(port) = self.db.find("Port", "name", name) else { return Ok(()) };
        let mut transaction = Transaction::default();
        for bridge in self.db.rows("Bridge") {
            transaction.mutate(bridge, "ports", "delete", port.uuid());
        }
        self.transact(&transaction)
    }

    pub fn attachments(&self, network: &Network) -> Vec<Attachment> {
        let owners = self.db.rows("Port").map(|port| port.get("external_ids"));
        let attachment = |ids: &Datum| {
            let (container, interface) = (ids.get(CONTAINER)?.into(), ids.get(INTERFACE)?.into());
            (ids.get(NETWORK)? == network.name).then_some(Attachment { container, interface })
        };
        owners.filter_map(attachment).collect()
    }

    fn transact(&mut self, transaction: &Transaction) -> Result<()> {
        with_deadline(&mut self.client).transact(DATABASE, transaction)?;
        Ok(())
    }
}

fn with_deadline(client: &mut Client) -> &mut Client {
    client.set_deadline(Some(Instant::now() + DATABASE_TIMEOUT));
    client
}

impl From<ClientError> for Error {
    fn from(error: ClientError) -> Self {
        match error {
            ClientError::Connect { path, cause } if cause.kind() == ErrorKind::PermissionDenied => {
                Code::Switch
                    .because(format!("no permission to use {}; run as root", path.display()))
            }
            ClientError::Connect { path, cause } => Code::TryAgain.because(format!(
                "the switch is not running: nothing answers at {} ({cause}); start vswitchd, or \
                 name its run directory in \"rundir\"",
                path.display()
            )),
            ClientError::TimedOut | ClientError::Closed | ClientError::Io(_) => {
                Code::TryAgain.because(format!("the switch did not answer: {error}"))
            }
            _ => Code::Switch.because(format!("the switch refused: {error}")),
        }
    }
}
