//! Faults that switches are known to have had.
