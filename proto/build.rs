//! Compiles the .proto files with protox, so that no protoc is needed.

use std::{env, error::Error, fs, path::PathBuf};

const API: &[&str] = &[
    "etcdserverpb/auth.proto",
    "etcdserverpb/cluster.proto",
    "etcdserverpb/kv.proto",
    "etcdserverpb/lease.proto",
    "etcdserverpb/maintenance.proto",
    "etcdserverpb/watch.proto",
    "quoratepb/inspect.proto",
    "quoratepb/limits.proto",
    "quoratepb/standby.proto",
    "v3electionpb/election.proto",
    "v3lockpb/lock.proto",
];
const HEALTH: &[&str] = &["grpc/health/v1/health.proto"];
const INTERNAL: &[&str] =
    &["quorate/archive.proto", "quorate/log.proto", "quorate/peer.proto", "quorate/store.proto"];

fn main() -> Result<(), Box<dyn Error>> {
    for folder in [
        "authpb",
        "etcdserverpb",
        "google",
        "grpc",
        "mvccpb",
        "quorate",
        "quoratepb",
        "v3electionpb",
        "v3lockpb",
    ] {
        println!("cargo:rerun-if-changed={folder}");
    }

    for (files, name) in [(API, "api.descriptors"), (HEALTH, "health.descriptors")] {
        let mut compiler = protox::Compiler::new(["."])?;
        compiler.include_imports(true).open_files(files)?;
        // The encoded form keeps the HTTP annotations, which prost's descriptor types drop.
        let descriptors = PathBuf::from(env::var("OUT_DIR")?).join(name);
        fs::write(descriptors, compiler.encode_file_descriptor_set())?;
    }

    tonic_prost_build::configure()
        .build_transport(false)
        .codec_path("crate::Codec")
        .btree_map(".")
        .generate_default_stubs(true)
        .bytes(".")
        .boxed(".quorate.Cluster.standby")
        .boxed(".quorate.Cluster.archive")
        .extern_path(".mvccpb.KeyValue", "crate::KeyValue")
        .compile_fds(protox::compile([API, HEALTH, INTERNAL].concat(), ["."])?)?;
    Ok(())
}
