//! What only a whole machine can show: NIC drivers, systemd, udev, and modules that a stock kernel
//! has. `scripts/guest` runs these, one at a time, in a guest that has the package installed.

mod conntrack;
mod hosts;
mod machine;
mod migration;
mod nics;
mod offloads;
mod peers;
mod service;
