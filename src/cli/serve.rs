//! The daemon: reads the settings, runs a member until a signal or a fault, and exits.

use std::error::Error;
use std::process::ExitCode;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sd_notify::NotifyState;
use tokio::signal::unix::{SignalKind, signal};

use super::output::{print, version};
use crate::config::{self, Invocation};
use crate::telemetry::Telemetry;
use crate::{Config, Node};

const BAD_SETTINGS: u8 = 2;

pub fn run() -> ExitCode {
    match Invocation::from_process() {
        Ok(Invocation::Help) => print(&config::help()),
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

fn serve(config: Config) -> Result<ExitCode, Box<dyn Error>> {
    // As Go does. Each connection takes a descriptor, and the usual soft limit is 1,024.
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let telemetry = Telemetry::install(&config)?;
        let result = serve_until_stopped(config).await;
        telemetry.flush().await;
        Ok(result.map_or_else(
            |error| {
                tracing::error!("{error}");
                ExitCode::FAILURE
            },
            |()| ExitCode::SUCCESS,
        ))
    })
}

async fn serve_until_stopped(config: Config) -> Result<(), Box<dyn Error>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut hang_up = signal(SignalKind::hangup())?;
    let node = tokio::select! {
        node = tokio::task::spawn_blocking(|| Node::start(config)) => node??,
        // Start-up may wait for others for a long time, and can be cut short anywhere.
        _ = terminate.recv() => std::process::exit(0),
        _ = interrupt.recv() => std::process::exit(0),
    };
    let mut announced = false;
    let signal = loop {
        tokio::select! {
            Ok(()) = node.ready(), if !announced => {
                announced = true;
                tell_systemd(NotifyState::Ready);
            }
            fault = node.failed() => {
                // A thread may be stuck in the very disk that failed, so none is waited for.
                std::mem::forget(node);
                return Err(fault.into());
            }
            _ = hang_up.recv() => {
                tracing::info!("received SIGHUP; reading the TLS files");
                node.reload_tls().await;
            }
            _ = terminate.recv() => break "SIGTERM",
            _ = interrupt.recv() => break "SIGINT",
        }
    };
    tracing::info!("received {signal}; shutting down");
    tell_systemd(NotifyState::Stopping);
    Ok(node.stop().await?)
}

/// Does nothing unless the service is of `Type=notify`.
fn tell_systemd(state: NotifyState<'_>) {
    if let Err(error) = sd_notify::notify(&[state]) {
        tracing::warn!(%error, "cannot notify systemd");
    }
}
