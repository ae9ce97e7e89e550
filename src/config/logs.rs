//! Where logs go, and how a file of them is rotated.

use std::path::PathBuf;

use serde::Deserialize;

use super::Config;
use super::values::Value;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LogOutput {
    /// The journal if standard error leads there, and otherwise standard error.
    Default,
    Stderr,
    Stdout,
    Journal,
    File(PathBuf),
}

impl Value for LogOutput {
    fn parse(text: &str) -> Result<Self, String> {
        Ok(match text {
            "default" => Self::Default,
            "stderr" => Self::Stderr,
            "stdout" => Self::Stdout,
            "systemd/journal" => Self::Journal,
            path => Self::File(path.trim_start_matches("file://").into()),
        })
    }
}

/// Zero means no limit, except that for the size it means 100 MiB.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rotation {
    #[serde(rename = "maxsize")]
    pub size_mib: u32,
    #[serde(rename = "maxage")]
    pub age_days: u32,
    #[serde(rename = "maxbackups")]
    pub backups: usize,
    #[serde(rename = "localtime")]
    pub local_time: bool,
    pub compress: bool,
}

impl Value for Rotation {
    /// Go matches JSON keys in either case.
    fn parse(text: &str) -> Result<Self, String> {
        serde_json::from_str(&text.to_lowercase()).map_err(|error| error.to_string())
    }
}

impl Config {
    pub(super) fn check_logs(&mut self) -> Result<(), String> {
        let outputs = &self.settings.log_outputs;
        let files = outputs.iter().filter(|output| matches!(output, LogOutput::File(_))).count();
        if self.settings.enable_log_rotation && files != 1 {
            return Err(format!(
                "enable-log-rotation needs one file in log-outputs, which has {files}"
            ));
        }
        Ok(())
    }
}
