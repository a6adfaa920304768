//! Trace, drops, capture, top and metrics.
