//! The protocols among themselves, on links and a clock that the tests control.

mod bond;
mod network;
mod spanning_tree;
