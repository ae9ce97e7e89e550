//! What `--standby-of` means for a start. A cluster is a standby from its first entry on, or by a
//! hand-over, so the flag never replaces data that a cluster has of its own.

use std::sync::Arc;

use quorate_model::FeatureLevel;
use quorate_proto::quorate::{Cluster, StandbyState};
use quorate_proto::quoratepb::StandbyPhase;
use quorate_standby::SourceLink;
use quorate_transport::Identity;

use crate::config::Settings;

/// Goes into a standby's cluster id, so that a founder without the flag is not taken for a peer.
const CLUSTER_ID_MARK: u64 = u64::from_be_bytes(*b"\0standby");

pub fn source_link(settings: &Settings) -> SourceLink {
    SourceLink::new(Arc::new(settings.source_client()), settings.standby_of.clone())
}

/// For a founder, before it writes anything.
pub async fn found(
    settings: &Settings,
    identity: &mut Identity,
    cluster: &mut Cluster,
) -> Result<(), String> {
    settings.source_client().check_files()?;
    let source = source_link(settings).other(settings.standby_of.clone(), 0);
    let checked = source.check_as_source(settings.data_bytes_max()).await;
    checked
        .map_err(|cause| format!("cannot follow the source that --standby-of names: {cause}"))?;
    identity.cluster_id.0 ^= CLUSTER_ID_MARK;
    cluster.standby = Some(StandbyState::default().then(StandbyPhase::Seeding).into());
    cluster.feature_level = FeatureLevel::FORMAT_2.0;
    Ok(())
}

pub fn check_flag(settings: &Settings, cluster: &Cluster) -> Result<(), String> {
    let state = cluster.standby_state();
    match settings.source_client().check_files() {
        // They may have been removed together with the former source.
        Err(cause) if cluster.is_primary() => tracing::warn!("{cause}; a primary does not need it"),
        checked => checked?,
    }
    match state.phase() {
        StandbyPhase::Primary
            if settings.standby_of.is_empty() && settings.source_client().has_any() =>
        {
            tracing::info!(
                "this cluster is a primary; without --standby-of, the other standby settings are only for a hand-over"
            );
        }
        _ if settings.standby_of.is_empty() => {}
        _ if cluster.standby.is_none() => {
            return Err(format!(
                "--standby-of is for a new cluster, and the one in {} has data of its own; remove \
                 the flag, or give it to each member from its first start, with an empty data directory",
                settings.data_dir().display()
            ));
        }
        StandbyPhase::Primary if state.source_cluster_id == 0 => {
            tracing::info!("--standby-of has no effect: this cluster is a primary");
        }
        StandbyPhase::Primary => {
            tracing::info!(
                "this cluster has been promoted, so --standby-of only has it watch its former source"
            );
        }
        _ if state.handed_over => tracing::info!(
            source = state.source_endpoints.join(","),
            "--standby-of has no effect: this cluster follows the one that it handed over to"
        ),
        _ => {}
    }
    Ok(())
}
