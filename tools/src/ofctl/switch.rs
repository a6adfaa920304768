//! The switch that a command is about: which version to speak to it, and its names.

use std::cell::OnceCell;
use std::time::Duration;

use anyhow::{Result, bail};
use vswitch_openflow::Version::{self, V10, V11, V12, V13, V14, V15};
use vswitch_openflow::message::{Reply, Request, TableFeatures, Versions};
use vswitch_openflow::text::Names;

use super::connection::{Connection, Greeting};
use super::target::Target;
use super::{Context, Options};

/// For a dump that need not look like `ovs-ofctl`'s: the newest version can tell the most.
pub const NEWEST_FIRST: [Version; 6] = [V15, V14, V13, V10, V12, V11];
/// For changes. OpenFlow 1.1 and 1.2 always come last, since they have neither NXM nor bundles.
pub const OLDEST_FIRST: [Version; 6] = [V10, V13, V14, V15, V12, V11];

pub struct Switch<'a> {
    pub context: &'a Context,
    target: Target,
    names: OnceCell<Names>,
}

impl<'a> Switch<'a> {
    pub fn new(name: &str, context: &'a Context) -> Result<Self> {
        Ok(Self { context, target: Target::parse(name, &context.rundir)?, names: OnceCell::new() })
    }

    pub fn greet(&self) -> Result<Greeting> {
        Greeting::receive(&self.target, self.context.patience)
    }

    /// `greeting`, or a new one if the switch may have timed out waiting for our answer.
    pub fn greet_again_if_stale(&self, greeting: Greeting) -> Result<Greeting> {
        if greeting.received.elapsed() < Duration::from_secs(1) {
            Ok(greeting)
        } else {
            self.greet()
        }
    }

    /// The versions that both the switch and the options allow, best first and never none.
    /// `default_order` is the order in which to try them when the options say nothing.
    pub fn versions(&self, offered: Versions, default_order: &[Version]) -> Result<Vec<Version>> {
        let Options { protocols, bundle, .. } = &self.context.options;
        let asked = Versions::from_iter(protocols.iter().copied());
        let mut allowed: Vec<_> = asked.iter().rev().filter(|&v| !bundle || v >= V13).collect();
        if allowed.is_empty() {
            allowed.extend(if *bundle { &[V14, V15, V13] } else { default_order });
        }
        let ours = Versions::from_iter(allowed.iter().copied());
        allowed.retain(|&version| offered.contains(version));
        if allowed.is_empty() {
            bail!("the bridge speaks {offered}, not {ours}; change -O, or the bridge's protocols");
        }
        Ok(allowed)
    }

    /// Connects for a dump: in OpenFlow 1.0 as `ovs-ofctl` does, else or for JSON in the newest.
    pub fn connect(&self) -> Result<Connection> {
        self.connect_in(if self.context.json {
            &NEWEST_FIRST
        } else {
            &[V10, V15, V14, V13, V12, V11]
        })
    }

    pub fn connect_in(&self, default_order: &[Version]) -> Result<Connection> {
        let greeting = self.greet()?;
        let version = self.versions(greeting.offered, default_order)?[0];
        greeting.agree(version)
    }

    /// Runs a parser, asking the switch for its names only if the text needs them.
    pub fn parse<T, E>(&self, parse: impl Fn(&Names) -> Result<T, E>) -> Result<Result<T, E>> {
        Ok(match parse(&Names::default()) {
            Err(_) if !self.context.options.no_names => parse(self.names()?),
            parsed => parsed,
        })
    }

    /// The names to print, if any are to be.
    pub fn names_to_print(&self) -> Result<Option<&Names>> {
        let Context { options, terminal, json, .. } = self.context;
        if options.names || *terminal && !json { self.names_unless_refused() } else { Ok(None) }
    }

    /// For output that has a place for names beside the numbers.
    pub fn names_unless_refused(&self) -> Result<Option<&Names>> {
        (!self.context.options.no_names).then(|| self.names()).transpose()
    }

    fn names(&self) -> Result<&Names> {
        if let Some(names) = self.names.get() {
            return Ok(names);
        }
        let names = fetch_names(&mut self.connect()?)?;
        Ok(self.names.get_or_init(|| names))
    }
}

fn fetch_names(connection: &mut Connection) -> Result<Names> {
    let tables = match connection.codec.version {
        V10 | V11 | V12 => Request::TableStats,
        _ => Request::TableFeatures(Default::default()),
    };
    // A name with control characters could drive the terminal, so its port or table goes by number.
    let printable = |name: &str| !name.is_empty() && !name.contains(char::is_control);
    let (mut names, mut features) = (Names::default(), Vec::<TableFeatures>::new());
    for request in [Request::PortDescs(None), tables] {
        for part in connection.ask(&request)?.1 {
            match part {
                Reply::PortDescs(ports) => {
                    let named = ports.into_iter().filter(|port| printable(&port.name));
                    named.for_each(|port| names.add_port(port.port, &port.name));
                }
                Reply::TableStats(tables) => {
                    features.extend(tables.into_iter().map(|t| t.features))
                }
                Reply::TableFeatures(tables) => features.extend(tables),
                _ => {}
            }
        }
    }
    let named = features.iter().filter(|table| printable(&table.name));
    named.for_each(|table| names.add_table(table.table, &table.name));
    Ok(names)
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::unix::net::UnixListener;
    use std::thread;

    use vswitch_config::RunDir;
    use vswitch_openflow::message::{Xid, encode_hello};

    use super::*;

    #[test]
    fn a_load_that_was_long_in_preparing_connects_anew() {
        let dir = tempfile::tempdir().unwrap();
        let rundir = RunDir::new(dir.path());
        let listener = UnixListener::bind(rundir.mgmt_socket("br0")).unwrap();
        // The version tells the connections apart.
        thread::spawn(move || {
            for version in [V13, V14] {
                let mut hello = Vec::new();
                encode_hello(Versions::from_iter([version]), Xid(1), &mut hello);
                listener.accept().unwrap().0.write_all(&hello).unwrap();
            }
        });
        let context = Context::plain(&rundir);
        let switch = Switch::new("br0", &context).unwrap();

        let mut greeting = switch.greet().unwrap();
        assert!(!greeting.offered.contains(V14));
        greeting.received -= Duration::from_secs(30);
        assert!(switch.greet_again_if_stale(greeting).unwrap().offered.contains(V14));
    }
}
