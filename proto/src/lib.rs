//! The etcd v3 API, and Quorate's own calls and its peer and disk formats, as Rust types.
//!
//! Everything is generated from the .proto files beside this crate, except [`KeyValue`], which
//! stays encoded from the disk to the socket.

#![allow(
    clippy::large_enum_variant,
    clippy::allow_attributes_without_reason,
    reason = "generated code"
)]

mod cluster;
mod codec;
mod command;
mod key_value;
mod limit;
mod range;
mod verdict;

pub use codec::Codec;
pub use key_value::{KeyValue, KeyValueFields};

/// The public API's encoded `FileDescriptorSet`.
pub const API_DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/api.descriptors"));

pub mod authpb {
    tonic::include_proto!("authpb");
}

pub mod etcdserverpb {
    tonic::include_proto!("etcdserverpb");
}

pub mod health {
    /// This service's encoded `FileDescriptorSet`.
    pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/health.descriptors"));

    tonic::include_proto!("grpc.health.v1");
}

pub mod mvccpb {
    tonic::include_proto!("mvccpb");
}

pub mod quorate {
    tonic::include_proto!("quorate");
}

pub mod quoratepb {
    tonic::include_proto!("quoratepb");
}

pub mod v3electionpb {
    tonic::include_proto!("v3electionpb");
}

pub mod v3lockpb {
    tonic::include_proto!("v3lockpb");
}
