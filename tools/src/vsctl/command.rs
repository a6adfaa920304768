//! The commands and their arguments.

use clap::{Args, Subcommand};

use super::query::{Query, Record};

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Create a bridge
    AddBr {
        /// The new bridge's name
        bridge: String,
        /// Columns of the bridge, such as fail_mode=secure or other_config:hwaddr=02:00:00:00:00:01;
        /// or PARENT VLAN, for a fake bridge
        #[arg(value_name = "COLUMN[:KEY]=VALUE")]
        settings: Vec<String>,
        /// Do nothing if the bridge exists
        #[arg(long)]
        may_exist: bool,
    },
    /// Delete a bridge with its ports
    DelBr {
        /// The bridge's name
        bridge: String,
        /// Do nothing if there is no such bridge
        #[arg(long)]
        if_exists: bool,
    },
    /// Add a port to a bridge
    AddPort {
        /// The bridge's name
        bridge: String,
        /// A device of the host, or the name for a new one
        port: String,
        /// Columns of the port or its interface, such as tag=10, type=geneve or options:key=flow
        #[arg(value_name = "COLUMN[:KEY]=VALUE")]
        settings: Vec<String>,
        /// Do nothing if the bridge has the port
        #[arg(long)]
        may_exist: bool,
    },
    /// Add a port with several interfaces to a bridge
    AddBond {
        /// The bridge's name
        bridge: String,
        /// The new port's name
        port: String,
        /// Two interfaces or more, and then columns of the port or of each interface
        #[arg(value_name = "INTERFACE|COLUMN[:KEY]=VALUE", required = true)]
        arguments: Vec<String>,
        /// Do nothing if the bridge has the port
        #[arg(long)]
        may_exist: bool,
    },
    /// Delete a port
    #[command(allow_missing_positional = true)]
    DelPort {
        /// The bridge that the port must be on
        bridge: Option<String>,
        /// The port's name
        port: String,
        /// Do nothing if there is no such port
        #[arg(long)]
        if_exists: bool,
    },
    /// Replace a bridge's controllers
    SetController {
        /// The bridge's name
        bridge: String,
        /// Such as tcp:192.0.2.1:6653 or ptcp:6653; none removes them all
        targets: Vec<String>,
    },
    /// Remove a bridge's controllers
    DelController {
        /// The bridge's name
        bridge: String,
    },
    /// Replace the database's managers
    SetManager {
        /// Such as ptcp:6640:127.0.0.1
        #[arg(required = true)]
        targets: Vec<String>,
    },
    /// Remove the database's managers
    DelManager,
    /// Name the files for ssl: and pssl: targets
    SetSsl {
        /// Absolute paths
        #[arg(value_names = ["PRIVATE_KEY", "CERTIFICATE", "CA_CERT"], num_args = 3, required = true)]
        files: Vec<String>,
    },
    /// Forget the files for TLS
    DelSsl,
    /// Say what a bridge does without a controller; if it has none, it loses its flows
    SetFailMode {
        /// The bridge's name
        bridge: String,
        /// A standalone bridge becomes a learning switch, and a secure one follows its flows
        #[arg(value_parser = ["standalone", "secure"], ignore_case = true)]
        mode: String,
    },
    /// Give a bridge the default fail mode, which is standalone
    DelFailMode {
        /// The bridge's name
        bridge: String,
    },
    /// Set columns of a row
    Set {
        #[command(flatten)]
        record: Record,
        /// A map keeps its other keys
        #[arg(value_name = "COLUMN[:KEY]=VALUE", required = true)]
        settings: Vec<String>,
    },
    /// Add values to a set, or keys to a map that lacks them
    Add(Items),
    /// Remove values from a set, or keys from a map
    Remove(Items),
    /// Empty columns of a row
    Clear {
        #[command(flatten)]
        record: Record,
        /// The columns' names
        #[arg(value_name = "COLUMN", required = true)]
        columns: Vec<String>,
    },
    /// Create a row, and print its UUID
    Create {
        /// Such as qos, queue or mirror
        table: String,
        /// The row's columns
        #[arg(value_name = "COLUMN[:KEY]=VALUE")]
        settings: Vec<String>,
        /// Let the other commands refer to the row by this name
        #[arg(long, value_name = "@NAME")]
        id: Option<String>,
    },
    /// Delete rows that nothing refers to
    Destroy {
        /// Such as qos or queue
        table: String,
        /// Names or UUIDs
        #[arg(required_unless_present = "all")]
        records: Vec<String>,
        /// Delete every row of the table
        #[arg(long, conflicts_with = "records")]
        all: bool,
        /// Take a missing row for no error
        #[arg(long)]
        if_exists: bool,
    },
    #[command(flatten)]
    Query(Query),
}

#[derive(Debug, Args)]
pub struct Items {
    #[command(flatten)]
    pub record: Record,
    /// A set or a map
    pub column: String,
    /// Values of a set, or pairs or keys of a map
    #[arg(value_name = "[KEY=]VALUE", required = true)]
    pub items: Vec<String>,
}
