//! The configuration file: one mapping from settings' names to their values.

use std::fmt;

use serde::Deserialize;
use serde::de::{Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_saphyr::Spanned;

use super::settings::{self, Setting};
use super::values::Kind;

pub struct Entry {
    pub line: u64,
    pub key: String,
    pub setting: Option<&'static Setting>,
    /// Empty where the file gives none.
    pub value: String,
}

pub fn parse(file: &[u8]) -> Result<Vec<Entry>, serde_saphyr::Error> {
    let entries: Option<Entries> = serde_saphyr::from_reader(file)?;
    Ok(entries.map(|entries| entries.0).unwrap_or_default())
}

struct Entries(Vec<Entry>);

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a string or a list of strings")]
enum List {
    Joined(String),
    Items(Vec<String>),
}

impl<'de> Deserialize<'de> for Entries {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Entries {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a mapping of settings")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(key) = map.next_key::<Spanned<String>>()? {
            let setting = settings::find(&key.value);
            // A scalar is taken as it is spelt, so that `name: 007` stays 007.
            let value = match setting.map(|setting| setting.kind) {
                Some(Kind::Scalar | Kind::Switch) => map.next_value()?,
                Some(Kind::List) => map.next_value::<Option<List>>()?.map(|list| match list {
                    List::Joined(text) => text,
                    List::Items(items) => items.join(","),
                }),
                None => map.next_value::<IgnoredAny>().map(|_| None)?,
            };
            let (line, value) = (key.referenced.line(), value.unwrap_or_default());
            self.0.push(Entry { line, key: key.value, setting, value });
        }
        Ok(self)
    }
}
