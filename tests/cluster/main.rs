//! Tests of real `quorate` processes, through the etcd-client crate.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod harness;

mod failover;
mod kv;
mod lease;
mod probes;
mod recovery;
mod startup;
mod traces;
mod watch;
