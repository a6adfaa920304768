//! Linux ports and the host's network configuration.
