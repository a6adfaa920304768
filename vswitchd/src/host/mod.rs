//! The host's devices, routes and connection table.

pub mod boot;
pub mod collectors;
pub mod devices;
pub mod identity;
pub mod kernel_conntrack;
pub mod processors;
pub mod routes;
