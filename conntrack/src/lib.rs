//! Connection tracking, NAT and fragment reassembly.
