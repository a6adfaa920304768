//! The switch is killed, or its disk is full.
