//! Keeps a port's frames from the host's own stack, even while no daemon runs.
//!
//! Frames are dropped after XDP and packet sockets have seen them. A veth gets an nftables
//! [chain](chains) for that, which leaves tc to whoever shapes the pod's traffic, and its frames then
//! take a [`detour`]. Every other device gets a tc [`filter`], which also remembers the offloads
//! that were turned off. So does a veth where chains or BPF are not to be had.

pub(crate) mod chains;
pub(crate) mod detour;
pub(crate) mod filter;
