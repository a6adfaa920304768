//! Messages against pinned bytes, and against `ovs-ofctl` in both directions.

mod malformed;
mod oracle;
mod replies;
mod requests;
mod samples;
mod splitting;
mod text;
