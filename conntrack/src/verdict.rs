//! The outcome of checking a packet against its connection.

/// What a packet means to the connection that has its tuple.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Valid,
    /// It may pass, but does not keep the connection alive: only an endpoint can judge it.
    Ignored,
    Invalid,
    /// The connection is over, and the packet starts another on the same ports.
    Reopens,
}
