//! `quorate snapshot save`.

use std::error::Error;
use std::io::{BufWriter, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use super::destination::Destination;
use super::download::download;
use crate::backup::{Downgrade, EtcdRelease};
use crate::cli::CommandResult;
use crate::cli::connection::ConnectionFlags;
use crate::cli::output::{self, about};
use crate::cli::progress::Interruption;

const WRITE_BUFFER_BYTES: usize = 1 << 20;

#[derive(clap::Args)]
pub struct Save {
    /// The file to make or replace, or - for standard output
    file: PathBuf,
    /// Converts the backup, so that this release of etcd can restore it
    #[arg(long, value_name = "RELEASE")]
    for_etcd: Option<EtcdRelease>,
    /// How long the member may send nothing; 0s is no limit. The whole transfer may take any time
    #[arg(long, default_value = "2m", value_parser = humantime::parse_duration)]
    idle_timeout: Duration,
    #[command(flatten)]
    connection: ConnectionFlags,
}

impl Save {
    pub fn run(self) -> CommandResult {
        let file = self.file.clone();
        self.save().map_err(|error| format!("cannot save {}", about(&file, error)))?;
        Ok(match Destination::is_stdout(&file) {
            true => ExitCode::SUCCESS,
            false => output::print(&format!("Snapshot saved at {}\n", file.display())),
        })
    }

    fn save(self) -> Result<(), Box<dyn Error>> {
        // A pipe leaves nothing to clean up, and a write to one may block, so a signal ends the process.
        let interruption = match Destination::is_stdout(&self.file) {
            true => Interruption::default(),
            false => Interruption::listen()?,
        };
        let destination = Destination::open(&self.file)?;
        let received = match self.for_etcd {
            Some(_) => destination.scratch()?,
            None => destination.file().try_clone()?,
        };
        let sink = received.try_clone()?;
        self.connection.run(async |connector, endpoints| {
            tokio::select! {
                result = download(connector, endpoints, self.idle_timeout, sink) => result,
                error = interruption.wait() => Err(error.to_string()),
            }
        })?;
        if let Some(release) = self.for_etcd {
            let downgrade = Downgrade::open(received, release)?;
            let mut out = BufWriter::with_capacity(WRITE_BUFFER_BYTES, destination.file());
            downgrade.write(&mut out, &interruption.stage("Converting", downgrade.work_bytes()))?;
            out.flush()?;
        }
        Ok(destination.finish(|| interruption.check())?)
    }
}
