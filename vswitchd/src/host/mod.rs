//! The host's devices, routes and connection table.

pub mod collectors;
pub mod devices;
pub mod kernel_conntrack;
pub mod routes;
