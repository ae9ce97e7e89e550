//! The configuration file: a mapping from settings' keys to their values, some in sections.

use std::fmt;

use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_saphyr::Spanned;

use super::lookup;
use super::settings::Setting;
use super::values::Kind;

pub struct Entry {
    pub line: u64,
    pub key: String,
    pub setting: Option<&'static Setting>,
    /// Empty where the file gives none.
    pub value: String,
}

pub fn parse(file: &[u8]) -> Result<Vec<Entry>, serde_saphyr::Error> {
    serde_saphyr::from_reader(file).map(|File(entries)| entries)
}

struct File(Vec<Entry>);

/// The mapping whose keys begin with this. It may be empty, or absent.
struct Section(String);

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a string or a list of strings")]
enum List {
    Joined(String),
    Items(Vec<String>),
}

impl<'de> Deserialize<'de> for File {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Section(String::new()).deserialize(deserializer).map(Self)
    }
}

impl<'de> DeserializeSeed<'de> for Section {
    type Value = Vec<Entry>;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Vec<Entry>, D::Error> {
        deserializer.deserialize_option(self)
    }
}

impl<'de> Visitor<'de> for Section {
    type Value = Vec<Entry>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a mapping of settings")
    }

    fn visit_none<E>(self) -> Result<Vec<Entry>, E> {
        Ok(Vec::new())
    }

    fn visit_some<D: Deserializer<'de>>(self, deserializer: D) -> Result<Vec<Entry>, D::Error> {
        deserializer.deserialize_map(self)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Vec<Entry>, A::Error> {
        let mut entries = Vec::new();
        while let Some(name) = map.next_key::<Spanned<String>>()? {
            let (line, key) = (name.referenced.line(), format!("{}{}", self.0, name.value));
            if lookup::sections().any(|section| section == key) {
                entries.extend(map.next_value_seed(Self(key + "."))?);
                continue;
            }
            let setting = lookup::find_key(&key);
            // A scalar is taken as it is spelt, so that `name: 007` stays 007.
            let value = match setting.map(|setting| setting.kind) {
                Some(Kind::Scalar | Kind::Switch) => map.next_value()?,
                Some(Kind::List) => map.next_value::<Option<List>>()?.map(|list| match list {
                    List::Joined(text) => text,
                    List::Items(items) => items.join(","),
                }),
                None => map.next_value::<IgnoredAny>().map(|_| None)?,
            };
            entries.push(Entry { line, key, setting, value: value.unwrap_or_default() });
        }
        Ok(entries)
    }
}
