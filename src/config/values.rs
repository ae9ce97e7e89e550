//! The kinds of value that settings take, each read from text in one way for every source.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use tracing::level_filters::LevelFilter;

use super::Url;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// As a flag, it needs no value.
    Switch,
    Scalar,
    /// Separated by commas, or in YAML a sequence.
    List,
}

pub trait Value: Sized {
    const KIND: Kind = Kind::Scalar;

    /// The error says what was expected.
    fn parse(text: &str) -> Result<Self, String>;
}

impl Value for String {
    fn parse(text: &str) -> Result<Self, String> {
        Ok(text.to_owned())
    }
}

/// Text that is never shown.
#[derive(Clone)]
pub struct Secret(pub String);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(hidden)")
    }
}

impl Value for Secret {
    fn parse(text: &str) -> Result<Self, String> {
        Ok(Self(text.to_owned()))
    }
}

impl Value for PathBuf {
    fn parse(text: &str) -> Result<Self, String> {
        Ok(text.into())
    }
}

impl<T: Value> Value for Option<T> {
    fn parse(text: &str) -> Result<Self, String> {
        (!text.is_empty()).then(|| T::parse(text)).transpose()
    }
}

impl<T: Value> Value for Vec<T> {
    const KIND: Kind = Kind::List;

    fn parse(text: &str) -> Result<Self, String> {
        text.split(',').map(str::trim).filter(|item| !item.is_empty()).map(T::parse).collect()
    }
}

impl Value for bool {
    const KIND: Kind = Kind::Switch;

    /// Go's spellings, and YAML 1.1's.
    fn parse(text: &str) -> Result<Self, String> {
        match text.to_lowercase().as_str() {
            "true" | "t" | "1" | "yes" | "y" | "on" => Ok(true),
            "false" | "f" | "0" | "no" | "n" | "off" => Ok(false),
            _ => Err("expected true or false".into()),
        }
    }
}

macro_rules! whole_numbers {
    ($($type:ty),+) => {
        $(impl Value for $type {
            fn parse(text: &str) -> Result<Self, String> {
                let (min, max) = (Self::MIN, Self::MAX);
                text.trim().parse().map_err(|_| format!("expected a whole number from {min} to {max}"))
            }
        })+
    };
}

whole_numbers!(u32, u64, usize, i64);

#[derive(Clone, Copy, Debug)]
pub struct Milliseconds(pub Duration);

impl Value for Milliseconds {
    fn parse(text: &str) -> Result<Self, String> {
        let milliseconds = u64::parse(text).map_err(|_| "expected a number of milliseconds")?;
        Ok(Self(Duration::from_millis(milliseconds)))
    }
}

/// A bare number is nanoseconds, as in etcd's YAML.
impl Value for Duration {
    fn parse(text: &str) -> Result<Self, String> {
        match text.trim().parse() {
            Ok(1..1_000_000) => {
                Err(format!("a bare number is nanoseconds; write {text}s for seconds"))
            }
            Ok(nanoseconds) => Ok(Self::from_nanos(nanoseconds)),
            Err(_) => humantime::parse_duration(text)
                .map_err(|_| "expected a duration such as 500ms, 5s or 10m".into()),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClusterState {
    New,
    Existing,
}

impl Value for ClusterState {
    fn parse(text: &str) -> Result<Self, String> {
        match text {
            "new" => Ok(Self::New),
            "existing" => Ok(Self::Existing),
            _ => Err("expected new or existing".into()),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct LogLevel(pub LevelFilter);

impl Value for LogLevel {
    fn parse(text: &str) -> Result<Self, String> {
        match text.to_lowercase().as_str() {
            "debug" => Ok(Self(LevelFilter::DEBUG)),
            "info" => Ok(Self(LevelFilter::INFO)),
            "warn" => Ok(Self(LevelFilter::WARN)),
            "error" | "panic" | "fatal" => Ok(Self(LevelFilter::ERROR)),
            _ => Err("expected debug, info, warn, error, panic or fatal".into()),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum LogFormat {
    Json,
    Console,
}

impl Value for LogFormat {
    fn parse(text: &str) -> Result<Self, String> {
        match text {
            "json" => Ok(Self::Json),
            "console" => Ok(Self::Console),
            _ => Err("expected json or console".into()),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MetricsDetail {
    Basic,
    Extensive,
}

impl Value for MetricsDetail {
    fn parse(text: &str) -> Result<Self, String> {
        match text {
            "basic" => Ok(Self::Basic),
            "extensive" => Ok(Self::Extensive),
            _ => Err("expected basic or extensive".into()),
        }
    }
}

/// Each founding member's name and peer URLs.
#[derive(Clone, Debug, Default)]
pub struct InitialCluster(pub BTreeMap<String, Vec<Url>>);

impl InitialCluster {
    pub fn urls_but(&self, own_name: &str) -> impl Iterator<Item = &Url> {
        self.0.iter().filter(move |(name, _)| *name != own_name).flat_map(|(_, urls)| urls)
    }
}

impl Value for InitialCluster {
    const KIND: Kind = Kind::List;

    fn parse(text: &str) -> Result<Self, String> {
        text.parse()
    }
}

impl FromStr for InitialCluster {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut cluster = Self::default();
        for item in Vec::<String>::parse(text)? {
            let member = item.split_once('=').filter(|(name, _)| !name.is_empty());
            let (name, url) = member.ok_or_else(|| format!("expected NAME=URL, not {item:?}"))?;
            let url = Url::parse(url)?;
            if cluster.0.values().flatten().any(|earlier| *earlier == url) {
                return Err(format!("{url} is listed twice"));
            }
            cluster.0.entry(name.to_owned()).or_default().push(url);
        }
        Ok(cluster)
    }
}
