//! Where logs go, and how a file of them is rotated.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::Config;
use super::values::SettingValue;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum LogOutput {
    /// The journal if standard error leads there, and otherwise standard error.
    Default,
    Stderr,
    Stdout,
    Journal,
    File(PathBuf),
}

impl SettingValue for LogOutput {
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
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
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
    #[serde(flatten)]
    pub unknown: BTreeMap<String, IgnoredAny>,
}

impl SettingValue for Rotation {
    /// Go matches JSON keys in either case.
    fn parse(text: &str) -> Result<Self, String> {
        serde_json::from_str(&text.to_lowercase()).map_err(|error| error.to_string())
    }
}

impl Config {
    pub(super) fn check_audit_log(&mut self) -> Result<(), String> {
        let s = &mut self.settings;
        // As in log-outputs.
        if let Some(path) =
            s.audit_log_path.as_mut().filter(|path| *path == "stdout" || *path == "stderr")
        {
            *path = std::path::Path::new("/dev").join(&path);
        }
        let unknown = |key| format!("audit-log-rotation-config-json: {key:?} has no effect");
        self.warnings.extend(s.audit_log_rotation_config_json.unknown.keys().map(unknown));
        match &s.audit_log_path {
            Some(path) if s.log_outputs.contains(&LogOutput::File(path.clone())) => {
                return Err(
                    "audit-log-path is also in log-outputs; give it a file of its own".into()
                );
            }
            None if s.audit_log_reads => {
                self.warnings.push("audit-log-reads has no effect without audit-log-path".into());
            }
            _ => {}
        }
        Ok(())
    }

    pub(super) fn check_logs(&mut self) -> Result<(), String> {
        let s = &mut self.settings;
        s.log_outputs.sort();
        s.log_outputs.dedup();
        if !s.enable_log_rotation {
            return Ok(());
        }
        let rotation = s.log_rotation_config_json.as_ref();
        let rotation = rotation.map_err(|cause| format!("log-rotation-config-json: {cause}"))?;
        let unknown = |key| format!("log-rotation-config-json: {key:?} has no effect");
        self.warnings.extend(rotation.unknown.keys().map(unknown));
        match s.log_outputs.iter().filter(|output| matches!(output, LogOutput::File(_))).count() {
            0 => self
                .warnings
                .push("enable-log-rotation has no effect: log-outputs has no file".into()),
            1 => {}
            files => {
                return Err(format!(
                    "enable-log-rotation needs one file in log-outputs, which has {files}"
                ));
            }
        }
        Ok(())
    }
}
