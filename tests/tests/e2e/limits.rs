//! Clients that send or ask too much.
