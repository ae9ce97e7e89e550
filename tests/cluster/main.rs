//! Tests of real `quorate` processes, through the etcd-client crate.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod harness;

mod audit;
mod backup;
mod bootstrap;
mod checks;
mod concurrency;
mod corruption;
mod examples;
mod failover;
mod gateway;
mod inspect;
mod kv;
mod lease;
mod limits;
mod logs;
mod maintenance;
mod membership;
mod probes;
mod recovery;
mod repair;
mod startup;
mod traces;
mod trainer;
mod watch;
