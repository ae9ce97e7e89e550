//! Settings, from flags, `ETCD_*` variables or a YAML file, with etcd's precedence.

mod checks;
mod client;
mod flags;
mod gates;
mod security;
mod settings;
mod upkeep;
mod url;
mod values;
mod yaml;

#[cfg(test)]
mod tests;

use std::ffi::OsString;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use flags::Flags;
use settings::Setting;

pub use client::ClientSettings;
pub use gates::Gate;
pub use security::{JwtSettings, Side, TlsSettings, TlsVersion, TokenKind};
pub use settings::{Settings, help};
pub use upkeep::Retention;
pub use url::{Address, Url};
pub use values::{ClusterState, InitialCluster, LogFormat, Secret};

/// Settings that cannot be used. It names the setting, where it was given, and the cause.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(String);

/// A member's checked settings.
#[derive(Clone, Debug)]
pub struct Config {
    pub(crate) settings: Settings,
    /// Kept until there is a log to write them to.
    pub(crate) warnings: Vec<String>,
}

/// What the command line asks for.
pub enum Invocation {
    Help,
    Version,
    Serve(Box<Config>),
}

impl Invocation {
    pub fn from_process() -> Result<Self, ConfigError> {
        let text = |word: OsString| {
            word.into_string().map_err(|word| ConfigError(format!("{word:?} is not valid UTF-8")))
        };
        let words: Result<Vec<_>, _> = std::env::args_os().skip(1).map(text).collect();
        let variables = std::env::vars_os()
            .filter(|(name, _)| name.as_encoded_bytes().starts_with(b"ETCD_"))
            .map(|(name, value)| Ok((text(name)?, text(value)?)));
        match flags::parse(words?.into_iter())? {
            Flags { help: true, .. } => Ok(Self::Help),
            Flags { version: true, .. } => Ok(Self::Version),
            flags => {
                let variables = variables.collect::<Result<_, ConfigError>>()?;
                Config::combine(flags, variables).map(|config| Self::Serve(Box::new(config)))
            }
        }
    }
}

impl Config {
    /// Reads flags as the daemon takes them, `--config-file` included. The environment is not read.
    pub fn from_flags(
        flags: impl IntoIterator<Item = impl Into<String>>,
    ) -> Result<Self, ConfigError> {
        Self::combine(flags::parse(flags.into_iter().map(Into::into))?, Vec::new())
    }

    fn combine(flags: Flags, variables: Vec<(String, String)>) -> Result<Self, ConfigError> {
        let mut config = Self { settings: Settings::default(), warnings: Vec::new() };
        let mut file = flags.config_file;
        let mut given = Vec::new();
        for (variable, value) in variables.into_iter().filter(|(_, value)| !value.is_empty()) {
            let name = variable.trim_start_matches("ETCD_").to_lowercase().replace('_', "-");
            match settings::find(&name) {
                _ if name == "config-file" => file = file.or(Some(value)),
                Some(_) if flags.settings.iter().any(|(setting, _)| setting.name == name) => {
                    config
                        .warnings
                        .push(format!("{variable} is ignored, because --{name} is given"));
                }
                Some(setting) => given.push((variable, setting, value)),
                None => config.warn_unknown(&variable, &name),
            }
        }
        for (setting, value) in flags.settings {
            given.push((format!("--{}", setting.name), setting, value));
        }

        if let Some(file) = file.filter(|file| !file.is_empty()) {
            config.read_file(Path::new(&file))?;
            for (origin, ..) in given {
                config.warnings.push(format!("{origin} is ignored, because {file} is in use"));
            }
        } else {
            for (origin, setting, value) in given {
                config.set(&origin, setting, &value)?;
            }
        }
        for check in [Self::check, Self::check_bootstrap, Self::check_security] {
            check(&mut config).map_err(ConfigError)?;
        }
        Ok(config)
    }

    fn read_file(&mut self, path: &Path) -> Result<(), ConfigError> {
        let file = path.display();
        let unreadable = |error: &dyn std::fmt::Display| ConfigError(format!("{file}: {error}"));
        let bytes = std::fs::read(path).map_err(|error| unreadable(&error))?;
        for entry in yaml::parse(&bytes).map_err(|error| unreadable(&error))? {
            let origin = format!("{file}, line {}: {}", entry.line, entry.key);
            match entry.setting {
                Some(setting) => self.set(&origin, setting, &entry.value)?,
                // Ignoring it could leave a port open that was meant to be closed.
                None if let Some(meant) = settings::key_meant(&entry.key) => {
                    return Err(ConfigError(format!(
                        "{origin} is not a setting; did you mean {meant}?"
                    )));
                }
                None => self.warn_unknown(&origin, &entry.key),
            }
        }
        Ok(())
    }

    /// An empty value leaves the default.
    fn set(&mut self, origin: &str, setting: &Setting, value: &str) -> Result<(), ConfigError> {
        let value = if value.is_empty() { setting.default } else { value };
        (setting.set)(&mut self.settings, value)
            .map_err(|cause| ConfigError(format!("{origin}: invalid value {value:?}: {cause}")))
    }

    fn warn_unknown(&mut self, origin: &str, name: &str) {
        let hint = settings::suggestion(name);
        self.warnings
            .push(format!("{origin} has no effect: this release has no such setting{hint}"));
    }
}

/// What follows from the settings.
impl Settings {
    pub fn data_dir(&self) -> PathBuf {
        self.data_dir.clone().unwrap_or_else(|| format!("{}.etcd", self.name).into())
    }

    /// `--initial-cluster`, or else this member alone.
    pub fn listed_cluster(&self) -> InitialCluster {
        if self.initial_cluster.0.is_empty() {
            InitialCluster([(self.name.clone(), self.initial_advertise_peer_urls.clone())].into())
        } else {
            self.initial_cluster.clone()
        }
    }

    /// Where connections to peers come from, under the SetMemberLocalAddr gate.
    pub fn local_peer_address(&self) -> Option<IpAddr> {
        let urls = self.initial_advertise_peer_urls.iter();
        let mut addresses = urls.filter_map(|url| url.host().parse::<IpAddr>().ok());
        let routable = addresses.find(|ip| !ip.is_loopback() && !ip.is_unspecified());
        routable.filter(|_| self.feature_gates.is_on(Gate::SetMemberLocalAddr))
    }

    /// How long a request waits for the cluster: five seconds for queues and disks, and time for
    /// an election.
    pub fn request_timeout(&self) -> Duration {
        Duration::from_secs(5) + 2 * self.election_timeout.0
    }

    /// The largest gRPC message that is read at all. As in etcd, it leaves room for framing.
    pub fn max_message_bytes(&self) -> usize {
        self.max_request_bytes + (512 << 10)
    }

    /// A shorter lease could run out during one election.
    pub fn min_lease_ttl_s(&self) -> i64 {
        (self.election_timeout.0 * 3 / 2).as_secs_f64().ceil() as i64
    }
}
