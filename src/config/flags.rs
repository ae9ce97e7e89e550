//! The command line, in Go's syntax: one dash or two, and a value after `=` or as the next word.

use std::ffi::OsString;

use super::ConfigError;
use super::help;
use super::lookup;
use super::retired::ANCIENT_FLAGS;
use super::settings::Setting;
use super::values::{SettingValue, ValueKind};

const SECRET_FLAGS: [&str; 3] = ["discovery-user", "discovery-password", "discovery-token"];

#[derive(Default)]
pub struct Flags {
    pub help: Option<fn() -> String>,
    pub version: bool,
    pub config_file: Option<String>,
    pub ancient: Vec<String>,
    pub settings: Vec<(&'static Setting, String)>,
}

pub fn parse(mut words: impl Iterator<Item = String>) -> Result<Flags, ConfigError> {
    let mut flags = Flags::default();
    while let Some(word) = words.next() {
        if word == "--" {
            continue;
        }
        let Some(flag) = word.strip_prefix("--").or(word.strip_prefix('-')) else {
            return Err(ConfigError(format!("{word:?} is not a flag; see --help")));
        };
        let (name, attached) = flag.split_once('=').map_or((flag, None), |(n, v)| (n, Some(v)));
        let mut value = || {
            let value = attached.map(str::to_owned).or_else(|| words.next());
            value.ok_or_else(|| ConfigError(format!("--{name} needs a value")))
        };
        match (name, lookup::find(name)) {
            ("h", _) => flags.help = Some(help::short_help),
            ("help", _) => flags.help = Some(help::long_help),
            ("version", _) => flags.version = attached.map(bool::parse) != Some(Ok(false)),
            ("config-file", _) => flags.config_file = Some(value()?),
            (_, Some(setting)) if setting.kind == ValueKind::Switch => {
                flags.settings.push((setting, attached.unwrap_or("true").to_owned()));
            }
            (_, Some(setting)) => flags.settings.push((setting, value()?)),
            (_, None) if ANCIENT_FLAGS.contains(&name) => flags.ancient.push(name.to_owned()),
            (_, None) => {
                let hint = lookup::suggestion(name);
                return Err(ConfigError(format!("this release has no flag --{name}{hint}")));
            }
        }
    }
    Ok(flags)
}

/// A command line that is fit to show.
pub fn without_secrets(words: impl Iterator<Item = OsString>) -> Vec<String> {
    let is_secret = |flag: &str| SECRET_FLAGS.contains(&flag.trim_start_matches('-'));
    let mut follows_secret_flag = false;
    let hide = |word: OsString| {
        let word = word.to_string_lossy().into_owned();
        match word.split_once('=') {
            _ if std::mem::replace(&mut follows_secret_flag, is_secret(&word)) => "(hidden)".into(),
            Some((flag, _)) if is_secret(flag) => format!("{flag}=(hidden)"),
            _ => word,
        }
    };
    words.map(hide).collect()
}
