//! What the daemon serves: the database, OpenFlow and metrics.

pub mod controllers;
pub mod database;
pub mod managers;
pub mod metrics;
