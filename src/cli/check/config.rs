//! `quorate check config`. It reads what a start would read, and writes nothing.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use crate::cli::{CommandResult, output};
use crate::client::check::findings::EXPIRY_NOTICE_S;
use crate::node::preflight;
use crate::{Config, printable};

#[derive(clap::Args)]
pub struct CheckConfig {
    file: PathBuf,
    /// Leaves out the files that it names, as when they are on another machine
    #[arg(long)]
    skip_files: bool,
}

impl CheckConfig {
    pub fn run(self) -> CommandResult {
        let file = self
            .file
            .to_str()
            .filter(|name| !name.is_empty())
            .ok_or("the file's name is not text")?;
        let Config { settings, mut warnings, .. } = Config::from_flags(["--config-file", file])?;
        // What would be logged at a start.
        crate::telemetry::log_on_stderr(tracing::level_filters::LevelFilter::WARN);
        let expiries = if self.skip_files {
            preflight::check_settings(&settings).map(|()| BTreeMap::new())
        } else {
            preflight::check(&settings)
        };
        for (path, expires) in expiries? {
            let when = SystemTime::UNIX_EPOCH + Duration::from_secs(expires.max(0) as u64);
            let (path, when) = (path.display(), humantime::format_rfc3339_seconds(when));
            match expires - super::now_s() {
                ..0 => return Err(format!("a certificate in {path} expired at {when}").into()),
                0..EXPIRY_NOTICE_S => {
                    warnings.push(format!("a certificate in {path} expires at {when}"))
                }
                _ => {}
            }
        }
        if settings.force_new_cluster {
            warnings.push("force-new-cluster removes every other member at each start".into());
        }
        for warning in warnings {
            eprintln!("Warning: {}", printable(&warning));
        }
        Ok(output::print(&format!("{file} is valid\n")))
    }
}
