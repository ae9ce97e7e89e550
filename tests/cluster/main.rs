//! Tests of real `quorate` processes, through the etcd-client crate.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod harness;

mod bootstrap;
mod concurrency;
mod examples;
mod failover;
mod gateway;
mod kv;
mod lease;
mod limits;
mod membership;
mod probes;
mod recovery;
mod startup;
mod traces;
mod watch;
