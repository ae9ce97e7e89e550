//! What a member, the gateway and the proxy have in common as processes.

use std::error::Error;
use std::io;
use std::process::ExitCode;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sd_notify::NotifyState;
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::Config;
use crate::telemetry::{LeaderTagger, Telemetry};

/// Sets up logs and traces, and logs the error that `serve` ends with, if any.
pub fn run(
    config: Config,
    tagger: LeaderTagger,
    serve: impl AsyncFnOnce(Config) -> Result<(), Box<dyn Error>>,
) -> super::CommandResult {
    // As Go does. Each connection takes a descriptor, and the usual soft limit is 1,024.
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.map_err(quorate_runtime::thread::advise)?.block_on(async {
        let telemetry = Telemetry::install(&config, tagger)?;
        let result = serve(config).await;
        telemetry.flush().await;
        let result = result.inspect_err(|error| tracing::error!("{error}"));
        Ok(if result.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    })
}

pub struct Signals {
    terminate: Signal,
    interrupt: Signal,
}

impl Signals {
    pub fn catch() -> io::Result<Self> {
        Ok(Self {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
        })
    }

    /// Returns when the process is told to stop.
    pub async fn stop(&mut self) {
        let signal = tokio::select! {
            _ = self.terminate.recv() => "terminated",
            _ = self.interrupt.recv() => "interrupt",
        };
        tracing::info!(signal, "received signal; shutting down");
        tell_systemd(NotifyState::Stopping);
    }
}

pub fn announce_readiness() {
    tracing::info!("notifying init daemon");
    if tell_systemd(NotifyState::Ready) {
        tracing::info!("successfully notified init daemon");
    }
}

/// Does nothing unless the service is of `Type=notify`.
fn tell_systemd(state: NotifyState<'_>) -> bool {
    let told = sd_notify::notify(&[state]);
    told.inspect_err(|error| tracing::warn!(%error, "failed to notify systemd")).is_ok()
}
