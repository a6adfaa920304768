//! `vswitchctl` beside `ovs-ofctl`, on a private Open vSwitch with dummy ports.

mod compare;
mod database;
mod dumps;
mod failures;
mod files;
mod loads;
mod ovs;
