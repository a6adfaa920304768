//! The daemon as a process, driven by OVS's own tools. Its bridges are dummies, so no test needs
//! privileges or touches the host's network beyond the loopback interface.

mod access;
mod appctl;
mod bfd;
mod controllers;
mod crashes;
mod formats;
mod harness;
mod journal;
mod lifecycle;
mod managers;
mod monitoring;
mod pki;
mod reconciling;
mod restarts;
mod restore_wait;
mod sessions;
mod stalls;
mod take_over;
mod threads;
mod tls;
mod traces;
mod vhost_user;
mod virtio;
