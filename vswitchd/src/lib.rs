//! The vswitch daemon.
