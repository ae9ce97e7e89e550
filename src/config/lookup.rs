//! Finds settings in the table, guesses what a wrong name meant, and lists them for `--help`.

use super::retired::RETIRED;
use super::settings::{SETTINGS, Setting, Use};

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

/// Of the candidates, each a spelling to compare and what it stands for, the first of the nearest.
fn nearest<'a>(
    candidates: impl Iterator<Item = (&'a str, &'a str, &'static str)>,
) -> Option<&'static str> {
    let near = candidates.filter_map(|(given, known, meant)| {
        let distance = strsim::damerau_levenshtein(given, known);
        // Two slips turn one short word into another.
        (distance <= if known.len() > 6 { 2 } else { 1 }).then_some((distance, meant))
    });
    near.min_by_key(|(distance, _)| *distance).map(|(_, meant)| meant)
}

fn leaf(key: &str) -> &str {
    key.rsplit('.').next().unwrap_or_default()
}

/// What a file's unknown key was meant to be, if it is only misspelt or in the wrong place.
pub fn key_meant(key: &str) -> Option<&'static str> {
    let key = &key.to_lowercase().replace('_', "-");
    let by_spelling = all().map(|s| s.key).chain(sections()).map(|known| (&**key, known, known));
    let by_flag = all().map(|s| (leaf(key), s.name, s.key));
    let by_leaf = all().map(|s| (leaf(key), leaf(s.key), s.key));
    nearest(by_spelling.chain(by_flag).chain(by_leaf))
}

/// A hint to end a message about a name that is no setting.
pub fn suggestion(name: &str) -> String {
    let name = name.to_lowercase().replace('_', "-");
    let meant = nearest(all().map(|setting| (&*name, setting.name, setting.name)));
    meant.map(|meant| format!("; did you mean {meant}?")).unwrap_or_default()
}

impl Setting {
    pub fn meaning(&self) -> String {
        match self.purpose {
            Use::Held(_) => self.help.trim().to_owned(),
            Use::Inert(why) => format!("Has no effect: {why}."),
            Use::Renamed(name) => format!("An older name for --{name}."),
            Use::Implies(name, value) => format!("An older way to say --{name}={value}."),
            Use::Gate(gate) => format!("An older way to set the {gate} gate."),
            Use::Refused { harmless: "", why } => format!("Refused: {why}."),
            Use::Refused { harmless, why } => format!("Refused unless it is {harmless}: {why}."),
        }
    }
}

/// Each of a member's flags, and what it does.
pub fn described_flags() -> impl Iterator<Item = (&'static str, String)> {
    let describe = |setting: &'static Setting| match setting.default {
        "" => (setting.name, setting.meaning()),
        default => (setting.name, format!("{} The default is {default}.", setting.meaning())),
    };
    [("config-file", CONFIG_FILE.to_owned())].into_iter().chain(all().map(describe))
}

const CONFIG_FILE: &str =
    "A YAML file of settings. With it, other flags and variables are ignored.";

pub fn help() -> String {
    let mut text = format!(
        "Usage: quorate [flags]\n       \
         quorate COMMAND: check, snapshot, defrag, hashkv, gateway, grpc-proxy; see `quorate help`\n\n\
         Runs one member of a Quorate cluster. Each flag is also a key of the YAML file, and\n\
         an environment variable: --data-dir is ETCD_DATA_DIR.\n\n  \
         --config-file\n      {CONFIG_FILE}\n  \
         --version\n      Prints the version.\n",
    );
    for setting @ Setting { name, key, default, .. } in all() {
        let default = if default.is_empty() { String::new() } else { format!(" '{default}'") };
        let key = if key == name { String::new() } else { format!(" In a file: {key}.") };
        text += &format!("  --{name}{default}\n      {}{key}\n", setting.meaning());
    }
    text
}
