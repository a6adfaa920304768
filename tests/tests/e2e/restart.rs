//! What outlasts a restart.
