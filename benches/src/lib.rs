//! Benchmarks of vswitch.
