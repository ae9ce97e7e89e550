//! A standby's phase, and the commands that each phase admits. Every member refuses alike, so a write
//! that was proposed just before a hand-over is never applied after it.

use quorate_model::Error;
use quorate_proto::quorate::Cluster;
use quorate_proto::quorate::command::Kind;

pub fn check(cluster: &Cluster, command: &Kind) -> Result<(), Error> {
    let epoch = cluster.standby.as_ref().map_or(0, |state| state.epoch);
    match command {
        Kind::Standby(next) if next.epoch != epoch + 1 => Err(Error::PhaseChanged),
        _ if !cluster.is_primary() && command.is_for_the_primary() => Err(Error::NotPrimary),
        _ if !cluster.phase().has_source() && command.is_from_the_source() => {
            Err(Error::PhaseChanged)
        }
        _ => Ok(()),
    }
}
