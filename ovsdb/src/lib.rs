//! An RFC 7047 database, with its server, client and file format.

pub mod jsonrpc;
