//! Settings, from flags, `ETCD_*` variables or a YAML file, with etcd's precedence.
//!
//! Each setting is one row of the table in `settings`. This row:
//!
//! ```text
//! /// The certificate for clients, with any chain after it.
//! "cert-file" at "client-transport-security.cert-file" => cert_file: Option<PathBuf> = "";
//! ```
//!
//! makes the flag `--cert-file`, the variable `ETCD_CERT_FILE`, the YAML key, the field
//! `Settings::cert_file` and the line in `--help`. The field's type says how text is read, in the
//! same way for every source. etcd's settings that hold no value here are rows in `retired`.
//!
//! ```text
//! flags, variables ─┐ unless there is a file
//! yaml ─▶ file ─────┴─▶ (origin, row, raw value) ─▶ Config::set ─▶ checks, security, logs ─▶ Config
//! ```
//!
//! What starts etcd starts Quorate. So a setting that is odd adds a warning, and one that etcd takes
//! is refused only if the member would be less safe than its owner meant.

mod archive;
mod auth_token;
mod checks;
mod client;
mod cluster;
mod file;
mod flags;
mod gates;
mod help;
pub(crate) mod key_file;
mod logs;
mod lookup;
mod numbers;
mod otel;
mod remote;
mod retired;
mod security;
mod settings;
mod storage;
mod tls;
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
use gates::Gates;
use settings::{Setting, Use};
use values::{RawValue, SettingValue, Substitute};

pub use auth_token::{JwtSettings, TokenKind};
pub use client::{ClientSettings, login};
pub use cluster::{ClusterState, InitialCluster};
pub use flags::without_secrets;
pub use gates::Gate;
pub use help::described_flags;
pub use logs::{LogOutput, Rotation};
pub use numbers::byte_size;
pub use remote::RemoteSettings;
pub use security::admits_all;
pub use settings::Settings;
pub use tls::{Side, TlsSettings, TlsVersion, pair};
pub use url::{Address, Url};
pub use values::{LogFormat, MetricsDetail, OtlpProtocol, Secret};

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
    pub(crate) otel: otel::Otel,
}

/// Where a setting was given, which it is, and its value.
type Given = (String, &'static Setting, RawValue);

/// What the command line asks for.
pub enum Invocation {
    /// With its text.
    Help(String),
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
            Flags { help: Some(text), .. } => Ok(Self::Help(text())),
            Flags { version: true, .. } => Ok(Self::Version),
            flags => {
                let variables = variables.collect::<Result<_, ConfigError>>()?;
                let mut config = Config::combine(flags, variables)?;
                config.adopt_otel(|name| std::env::var(name).ok());
                Ok(Self::Serve(Box::new(config)))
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
        let mut config =
            Self { settings: Settings::default(), warnings: Vec::new(), otel: Default::default() };
        let mut file = flags.config_file;
        let mut given = Vec::new();
        for (variable, value) in variables.into_iter().filter(|(_, value)| !value.is_empty()) {
            let name = variable.trim_start_matches("ETCD_").to_lowercase().replace('_', "-");
            match lookup::find(&name) {
                _ if name == "config-file" => file = file.or(Some(value)),
                Some(_) if flags.settings.iter().any(|(setting, _)| setting.name == name) => {
                    config
                        .warnings
                        .push(format!("{variable} is ignored, because --{name} is given"));
                }
                Some(setting) => given.push((variable, setting, RawValue::comma_separated(value))),
                None => config.warn_unknown(&variable, &name),
            }
        }
        for (setting, value) in flags.settings {
            given.push((format!("--{}", setting.name), setting, RawValue::comma_separated(value)));
        }

        for name in flags.ancient {
            config.warnings.push(format!("--{name} has no effect, as in etcd"));
        }

        let mut ignored = Vec::new();
        if let Some(path) = file.filter(|path| !path.is_empty()) {
            for (origin, setting, _) in given {
                let key = setting.key;
                config.warnings.push(format!(
                    "{origin} is ignored, because {path} is in use; set {key} there"
                ));
            }
            file::FileEntries { given, ignored } = file::read(Path::new(&path))?;
        }
        // Whichever comes first, a setting beats its older names.
        given.sort_by_key(|(_, setting, _)| match setting.purpose {
            Use::Renamed(_) | Use::Implies(..) => 0,
            Use::Gate(_) | Use::RefusedAtBootstrap(_) => 2,
            _ => 1,
        });
        for (origin, setting, value) in given {
            match (config.set(&origin, setting, &value), setting.purpose) {
                // etcd knows an older name as no key or variable, and so never reads its value.
                (Err(error), Use::Renamed(_) | Use::Implies(..) | Use::Gate(_))
                    if !origin.starts_with("--") =>
                {
                    config.warnings.push(format!("{error}; it has no effect"));
                }
                (result, _) => result?,
            }
        }
        for entry in ignored {
            entry.check(&config.settings)?;
            config.warnings.push(entry.warning);
        }
        for check in [
            Self::check,
            Self::check_listeners,
            Self::check_bootstrap,
            Self::check_security,
            Self::check_logs,
            Self::check_audit_log,
        ] {
            check(&mut config).map_err(ConfigError)?;
        }
        Ok(config)
    }

    /// An empty value leaves the default.
    fn set(
        &mut self,
        origin: &str,
        setting: &Setting,
        given: &RawValue,
    ) -> Result<(), ConfigError> {
        let value = if given.text.is_empty() { setting.default } else { &given.text };
        let raw = RawValue { text: value.to_owned(), items: given.items.clone() };
        let invalid = |cause| ConfigError(format!("{origin}: invalid value {value:?}: {cause}"));
        let successor = |name| lookup::find(name).expect("a successor is in the table");
        let warning = match setting.purpose {
            Use::Field { set, substitute } => {
                let Some(Substitute { text, reason }) = substitute(value) else {
                    return set(&mut self.settings, &raw).map_err(invalid);
                };
                let text = if text.is_empty() { setting.default } else { text };
                set(&mut self.settings, &RawValue::scalar(text)).map_err(invalid)?;
                format!("is taken as {text}, not {value:?}: {reason}")
            }
            _ if value.is_empty() => return Ok(()),
            Use::Refused(_) if bool::parse(value) == Ok(false) => return Ok(()),
            Use::Refused(why) => return Err(ConfigError(format!("{origin}: {why}"))),
            Use::RefusedAtBootstrap(why) => {
                if self.settings.ways_to_bootstrap() == 0 {
                    self.settings.initial_cluster =
                        Err(format!("it is unset, and {origin} is set: {why}"));
                }
                "has no effect".to_owned()
            }
            Use::Inert(why) => format!("has no effect: {why}"),
            Use::Renamed(name) => {
                self.set(origin, successor(name), &raw)?;
                format!("is taken as {name}, its successor")
            }
            Use::Implies(..) if !bool::parse(value).map_err(invalid)? => return Ok(()),
            Use::Implies(name, implied) => {
                self.set(origin, successor(name), &RawValue::scalar(implied))?;
                format!("is taken as {name}={implied}, its successor")
            }
            Use::Gate(gate) => {
                let gates = Gates::parse(&format!("{gate}={value}")).map_err(invalid)?;
                self.settings.feature_gates.add_as_defaults(gates);
                format!("is taken as the feature gate {gate}, its successor")
            }
        };
        self.warnings.push(format!("{origin} {warning}"));
        Ok(())
    }

    fn warn_unknown(&mut self, origin: &str, name: &str) {
        let hint = lookup::suggestion(name);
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
    pub fn listed_cluster(&self) -> Result<InitialCluster, String> {
        let listed = self.initial_cluster.clone().map_err(|e| format!("--initial-cluster: {e}"))?;
        let alone = [(self.name.clone(), self.initial_advertise_peer_urls.clone())];
        Ok(if listed.0.is_empty() { InitialCluster(alone.into()) } else { listed })
    }

    fn ways_to_bootstrap(&self) -> usize {
        let is_listed = !self.initial_cluster.as_ref().is_ok_and(|listed| listed.0.is_empty());
        let ways = [is_listed, self.discovery_srv.is_some(), self.discovery_token.is_some()];
        ways.into_iter().filter(|is_chosen| *is_chosen).count()
    }

    /// Where connections to peers come from, under the SetMemberLocalAddr gate.
    pub fn local_peer_address(&self) -> Option<IpAddr> {
        let urls = self.initial_advertise_peer_urls.iter();
        let mut addresses = urls.filter_map(|url| url.host().parse::<IpAddr>().ok());
        let routable = addresses.find(|ip| !ip.is_loopback() && !ip.is_unspecified());
        routable.filter(|_| self.feature_gates.is_on(Gate::SetMemberLocalAddr))
    }

    pub fn serves_debug_pages(&self) -> bool {
        self.enable_pprof || self.log_level.0 == tracing::level_filters::LevelFilter::DEBUG
    }

    /// How long a request waits for the cluster: five seconds for queues and disks, and time for
    /// an election.
    pub fn request_timeout(&self) -> Duration {
        Duration::from_secs(5) + 2 * self.election_timeout.0
    }

    /// The largest gRPC message that is read at all. As in etcd, it leaves room for framing.
    pub fn max_message_bytes(&self) -> usize {
        self.max_request_bytes.0 + (512 << 10)
    }

    /// A shorter lease could run out during one election.
    pub fn min_lease_ttl_s(&self) -> i64 {
        (self.election_timeout.0 * 3 / 2).as_secs_f64().ceil() as i64
    }
}
