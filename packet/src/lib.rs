//! Packets, their keys, and the ways to parse and rewrite them.
