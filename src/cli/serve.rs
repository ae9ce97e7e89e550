//! The daemon: reads the settings, runs a member until a signal or a fault, and exits. After damage to
//! the database it starts again instead, which repairs that.

use std::error::Error;
use std::process::ExitCode;

use tokio::signal::unix::{SignalKind, signal};

use super::daemon::{self, Signals};
use super::output::{print, version};
use super::restart::OwnCommand;
use crate::config::Invocation;
use crate::node::damage_note_path;
use crate::telemetry::LeaderTagger;
use crate::{Config, Node, NodeError};

const BAD_SETTINGS: u8 = 2;

pub fn run() -> ExitCode {
    match Invocation::from_process() {
        Ok(Invocation::Help(text)) => print(&text),
        Ok(Invocation::Version) => print(&version()),
        Ok(Invocation::Serve(config)) => match serve(*config) {
            Ok(code) => code,
            Err(error) => {
                eprintln!("quorate: {error}");
                ExitCode::FAILURE
            }
        },
        Err(error) => {
            eprintln!("quorate: {error}");
            ExitCode::from(BAD_SETTINGS)
        }
    }
}

fn serve(config: Config) -> super::CommandResult {
    let (own, mut is_damaged) = (OwnCommand::find(damage_note_path(&config.settings)), false);
    let tagger = LeaderTagger::default();
    let code = daemon::run(config, tagger.clone(), async |config| {
        let result = serve_until_stopped(config, tagger).await;
        let failure = result.as_ref().err().and_then(|error| error.downcast_ref());
        is_damaged = failure.is_some_and(NodeError::is_damage);
        result
    })?;
    if is_damaged {
        let error = own.map_or_else(|error| error, OwnCommand::run);
        return Err(format!(
            "cannot start again to repair the database; start it by hand: {error}"
        )
        .into());
    }
    Ok(code)
}

async fn serve_until_stopped(config: Config, tagger: LeaderTagger) -> Result<(), Box<dyn Error>> {
    let mut signals = Signals::catch()?;
    let mut hang_up = signal(SignalKind::hangup())?;
    let node = tokio::select! {
        node = tokio::task::spawn_blocking(|| Node::start(config)) => match node? {
            Ok(node) => node,
            Err(fault) => return Ok(fault.unless_removed()?),
        },
        // Start-up may wait for others for a long time, and can be cut short anywhere.
        () = signals.stop() => std::process::exit(0),
    };
    let status = node.status.clone();
    tagger.follow(move || status.leads());
    let mut announced = false;
    loop {
        tokio::select! {
            Ok(()) = node.ready(), if !announced => {
                announced = true;
                daemon::announce_readiness();
            }
            fault = node.failed() => {
                // A thread may be stuck in the very disk that failed, so none is waited for.
                std::mem::forget(node);
                return Ok(fault.unless_removed()?);
            }
            _ = hang_up.recv() => {
                tracing::info!("received SIGHUP; reading the TLS files");
                node.reload_tls().await;
            }
            // Damage that is found now is left to the next start, since the member was told to stop.
            () = signals.stop() => return Ok(node.stop().await.map_err(|error| error.to_string())?),
        }
    }
}
