//! Command-line tools for vswitch.
