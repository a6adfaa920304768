//! Bridges: flow tables, translation and controller sessions.
