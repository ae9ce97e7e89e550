//! The traffic that guides the optimized build.

use std::path::Path;

#[tokio::test]
async fn the_trainer_writes_with_and_without_authentication_and_stops_its_members_cleanly() {
    let (server, dir) = (Path::new(env!("CARGO_BIN_EXE_quorate")), tempfile::tempdir().unwrap());
    let revision = quorate_trainer::train(server, dir.path(), 1000).await.unwrap();
    assert!(revision > 500, "{revision}");
}
