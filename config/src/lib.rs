//! The switch's schema and desired state.
