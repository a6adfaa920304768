//! An RFC 7047 database, with its server, client and file format.
//!
//! A daemon opens a [`Server`] and moves bytes between it and its sockets. A tool connects a
//! [`Client`]. Both read [`Row`]s from a [`Database`] and change them with a [`Transaction`].

mod atom;
mod client;
mod database;
mod datum;
mod edit;
mod error;
mod execute;
mod footprint;
pub mod jsonrpc;
mod rehearsal;
mod row;
pub mod schema;
mod server;
mod storage;
mod transaction;

pub use atom::Atom;
pub use client::{Client, ClientError};
pub use database::Database;
pub use datum::Datum;
pub use error::Error;
pub use row::Row;
pub use schema::Schema;
pub use server::{ClientId, Commit, Server};
pub use storage::FileError;
pub use transaction::Transaction;
pub use uuid::Uuid;

/// Uses `rand`, to save a system call for the new `_version` of every changed row.
pub fn random_uuid() -> Uuid {
    uuid::Builder::from_random_bytes(rand::random()).into_uuid()
}
