//! `vswitch-cni`: attaches containers to a bridge.
