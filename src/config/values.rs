//! The kinds of value that settings take, each read from text in one way for every source.

use std::fmt;
use std::path::PathBuf;

use tracing::level_filters::LevelFilter;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueKind {
    /// As a flag, it needs no value.
    Switch,
    Scalar,
    /// Separated by commas, or in YAML a sequence.
    List,
}

pub trait SettingValue: Sized {
    const KIND: ValueKind = ValueKind::Scalar;

    /// The error says what was expected.
    fn parse(text: &str) -> Result<Self, String>;

    /// For a list whose items count exactly as they were given. Any other is read by `parse`.
    fn from_items(_items: &[String]) -> Option<Self> {
        None
    }

    /// For text that etcd starts with, but that cannot be meant as it stands.
    fn substitute(_text: &str) -> Option<Substitute> {
        None
    }
}

/// A value as it was given, before its setting has read it.
#[derive(Clone, Default)]
pub struct RawValue {
    /// A list's items are joined by commas.
    pub text: String,
    pub items: Option<Vec<String>>,
}

impl RawValue {
    pub fn scalar(text: &str) -> Self {
        Self { text: text.to_owned(), items: None }
    }

    pub fn list(items: Vec<String>) -> Self {
        Self { text: items.join(","), items: Some(items) }
    }

    /// From a flag or a variable. As in etcd, an empty one is a list of one empty item.
    pub fn comma_separated(text: String) -> Self {
        Self { items: Some(text.split(',').map(|item| item.trim().to_owned()).collect()), text }
    }

    pub fn is_absent(&self) -> bool {
        self.text.is_empty() && self.items.as_ref().is_none_or(Vec::is_empty)
    }

    pub fn read<T: SettingValue>(&self) -> Result<T, String> {
        self.items.as_deref().and_then(T::from_items).map_or_else(|| T::parse(&self.text), Ok)
    }
}

pub struct Substitute {
    /// Empty for the setting's default.
    pub text: &'static str,
    pub reason: String,
}

/// For a setting that is not always read. Its error counts only when it is.
impl<T: SettingValue> SettingValue for Result<T, String> {
    const KIND: ValueKind = T::KIND;

    fn parse(text: &str) -> Result<Self, String> {
        Ok(T::parse(text))
    }
}

impl SettingValue for String {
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

impl SettingValue for Secret {
    fn parse(text: &str) -> Result<Self, String> {
        Ok(Self(text.to_owned()))
    }
}

impl SettingValue for PathBuf {
    fn parse(text: &str) -> Result<Self, String> {
        Ok(text.into())
    }
}

impl<T: SettingValue> SettingValue for Option<T> {
    fn parse(text: &str) -> Result<Self, String> {
        (!text.is_empty()).then(|| T::parse(text)).transpose()
    }

    fn substitute(text: &str) -> Option<Substitute> {
        T::substitute(text)
    }
}

impl<T: SettingValue> SettingValue for Vec<T> {
    const KIND: ValueKind = ValueKind::List;

    fn parse(text: &str) -> Result<Self, String> {
        text.split(',').map(str::trim).filter(|item| !item.is_empty()).map(T::parse).collect()
    }
}

impl SettingValue for bool {
    const KIND: ValueKind = ValueKind::Switch;

    /// Go's spellings, and YAML 1.1's.
    fn parse(text: &str) -> Result<Self, String> {
        match text.to_lowercase().as_str() {
            "true" | "t" | "1" | "yes" | "y" | "on" => Ok(true),
            "false" | "f" | "0" | "no" | "n" | "off" => Ok(false),
            _ => Err("expected true or false".into()),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct LogLevel(pub LevelFilter);

impl SettingValue for LogLevel {
    fn parse(text: &str) -> Result<Self, String> {
        match text.to_lowercase().as_str() {
            "debug" => Ok(Self(LevelFilter::DEBUG)),
            "info" => Ok(Self(LevelFilter::INFO)),
            "warn" | "warning" => Ok(Self(LevelFilter::WARN)),
            "error" | "dpanic" | "panic" | "fatal" => Ok(Self(LevelFilter::ERROR)),
            _ => Err("expected debug, info, warn, error, panic or fatal".into()),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum LogFormat {
    Json,
    Console,
}

impl SettingValue for LogFormat {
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OtlpProtocol {
    Grpc,
    Http,
}

impl SettingValue for OtlpProtocol {
    fn parse(text: &str) -> Result<Self, String> {
        match text.trim().to_ascii_lowercase().as_str() {
            "grpc" => Ok(Self::Grpc),
            "http" | "http/protobuf" => Ok(Self::Http),
            _ => Err("expected grpc or http/protobuf".into()),
        }
    }
}

impl SettingValue for MetricsDetail {
    fn parse(text: &str) -> Result<Self, String> {
        match text {
            "basic" => Ok(Self::Basic),
            "extensive" => Ok(Self::Extensive),
            _ => Err("expected basic or extensive".into()),
        }
    }

    fn substitute(text: &str) -> Option<Substitute> {
        Self::parse(text).err().map(|reason| Substitute { text: "", reason })
    }
}
