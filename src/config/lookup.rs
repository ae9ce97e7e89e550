//! Finds settings in the table, and guesses what a wrong name meant.

use super::retired::RETIRED;
use super::settings::{SETTINGS, Setting, Use};

/// What older releases, etcdctl and Kubernetes call the settings that protect a member.
const SYNONYMS: [(&str, &[&str]); 6] = [
    ("initial-cluster-state", &["cluster-state"]),
    (
        "trusted-ca-file",
        &[
            "ca",
            "ca-file",
            "cafile",
            "cacert",
            "ca-cert",
            "ca-cert-file",
            "trusted-ca",
            "client-ca-file",
        ],
    ),
    ("cert-file", &["cert", "tls-cert-file"]),
    ("client-cert-auth", &["client-auth", "cert-auth"]),
    ("cipher-suites", &["ciphers", "tls-cipher-suites"]),
    ("tls-min-version", &["min-version", "tls-minimum-version"]),
];

pub fn all() -> impl Iterator<Item = &'static Setting> {
    SETTINGS.iter().chain(RETIRED)
}

pub fn find(name: &str) -> Option<&'static Setting> {
    all().find(|setting| setting.name == name)
}

pub fn find_key(key: &str) -> Option<&'static Setting> {
    all().find(|setting| setting.key == key)
}

/// The keys of a file that hold other keys. Some come more than once.
pub fn sections() -> impl Iterator<Item = &'static str> {
    all().flat_map(|s| s.key.match_indices('.').map(|(dot, _)| &s.key[..dot]))
}

pub fn resembles_section(key: &str) -> bool {
    let key = key.to_lowercase().replace('_', "-");
    sections().any(|known| strsim::damerau_levenshtein(&key, known) <= 2)
}

/// Of the candidates, each two spellings to compare and a setting, the first of the nearest.
fn nearest<'a>(
    candidates: impl Iterator<Item = (&'a str, &'a str, &'static Setting)>,
) -> Option<&'static Setting> {
    let near = candidates.filter_map(|(given, known, meant)| {
        // Two typos turn one short word into another.
        let typos_max = if known.len() > 6 { 2 } else { 1 };
        let distance = (given.len().abs_diff(known.len()) <= typos_max)
            .then(|| strsim::damerau_levenshtein(given, known))?;
        (distance <= typos_max).then_some((distance, meant))
    });
    near.min_by_key(|(distance, _)| *distance).map(|(_, meant)| meant)
}

fn leaf(key: &str) -> &str {
    key.rsplit('.').next().unwrap_or_default()
}

/// What a file's unknown key was meant to be, if it is only misspelt or in the wrong place.
pub fn setting_meant(key: &str) -> Option<&'static Setting> {
    let key = key.to_lowercase().replace('_', "-");
    let (name, is_about_peers) = (leaf(&key).trim_start_matches("etcd-"), key.contains("peer"));
    let is_synonym =
        |(_, others): &&(&str, &[&str])| others.contains(&name.trim_start_matches("peer-"));
    let name = SYNONYMS
        .iter()
        .filter(|_| !key.starts_with("discovery"))
        .find(is_synonym)
        .map_or(name, |(own, _)| own);
    let with_side = &format!("{}-{name}", if is_about_peers { "peer" } else { "client" });
    let of_side = || all().filter(move |s| s.name.contains("peer") == is_about_peers);
    let by_key = all().map(|s| (&*key, s.key, s));
    let by_leaf = of_side().map(|s| (name, leaf(s.key), s));
    let by_side = of_side().map(|s| (&**with_side, s.name, s));
    nearest(by_key.chain(by_leaf).chain(by_side).chain(all().map(|s| (name, s.name, s))))
}

/// A hint to end a message about a name that is no setting.
pub fn suggestion(name: &str) -> String {
    let name = name.to_lowercase().replace('_', "-");
    let meant = nearest(all().map(|setting| (&*name, setting.name, setting)));
    meant.map(|meant| format!("; did you mean {}?", meant.name)).unwrap_or_default()
}

impl Setting {
    pub fn meaning(&self) -> String {
        match self.purpose {
            Use::Field { .. } => self.help.trim().to_owned(),
            Use::Inert(why) => format!("Has no effect: {why}."),
            Use::Renamed(name) => format!("An older name for --{name}."),
            Use::Implies(name, value) => format!("An older way to say --{name}={value}."),
            Use::Gate(gate) => format!("An older way to set the {gate} gate."),
            Use::Refused(why) => format!("Refused unless it is off: {why}."),
            Use::RefusedAtBootstrap(why) => format!("Refused at a first start: {why}."),
        }
    }
}
