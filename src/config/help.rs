//! Describes a member's flags: briefly for `-h`, and all by topic for `--help`.

use super::lookup::all;
use super::retired::RETIRED;
use super::settings::{SETTINGS, Setting};

const SUMMARY: &str = "\
Usage: quorate [FLAGS]    runs one member of a cluster, as etcd does
       quorate COMMAND    such as console, check, snapshot, undo or limit; `quorate help` lists all

With no flags, one member serves on localhost:2379 from ./default.etcd. Each flag is also an environment
variable (--data-dir is ETCD_DATA_DIR) and a key of the YAML file, where TLS and discovery have sections.
";

const COMMON_FLAGS: &str = "
  --config-file FILE                  takes all settings from a YAML file
  --name NAME                         this member's name
  --data-dir DIR                      where it keeps its data
  --listen-client-urls URLS           where it listens for clients
  --advertise-client-urls URLS        where clients reach it
  --listen-peer-urls URLS             where it listens for the other members
  --initial-advertise-peer-urls URLS  where they reach it
  --initial-cluster NAME=URL,...      the members of a new cluster
  --cert-file FILE --key-file FILE    TLS for clients
  --auto-compaction-retention 1h      how much history it keeps
  --backup-url URL                    where the continuous backup goes

`quorate --help` lists all flags by topic.
";

/// Each begins at that setting of the table.
const TOPICS: [(&str, &str); 16] = [
    ("name", "The member"),
    ("listen-client-urls", "Addresses and membership"),
    ("discovery-srv", "Discovery"),
    ("standby-of", "Following another cluster"),
    ("backup-url", "Continuous backup"),
    ("encryption-key-file", "Encryption"),
    ("heartbeat-interval", "Raft"),
    ("max-request-bytes", "Requests and the quota"),
    ("auto-compaction-mode", "Maintenance and feature gates"),
    ("enable-grpc-gateway", "Connections"),
    ("cert-file", "TLS for clients"),
    ("peer-cert-file", "TLS for peers"),
    ("self-signed-cert-validity", "TLS for both, and browsers"),
    ("auth-token", "Authentication"),
    ("log-level", "Logs and metrics"),
    ("enable-distributed-tracing", "Tracing"),
];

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

pub fn short_help() -> String {
    format!("{SUMMARY}{COMMON_FLAGS}")
}

fn entry(setting: &Setting) -> String {
    let Setting { name, key, default, .. } = setting;
    let default = if default.is_empty() { String::new() } else { format!(" '{default}'") };
    let key = if key == name { String::new() } else { format!(" In a file: {key}.") };
    format!("  --{name}{default}\n      {}{key}\n", setting.meaning())
}

pub fn long_help() -> String {
    let mut text = format!(
        "{SUMMARY}`quorate -h` lists only the common flags.\n\n  --config-file\n      {CONFIG_FILE}\n  --version\n      Prints the version.\n"
    );
    for setting in SETTINGS {
        text.extend(
            TOPICS
                .iter()
                .find(|(first, _)| *first == setting.name)
                .map(|(_, topic)| format!("\n{topic}:\n")),
        );
        text += &entry(setting);
    }
    text + "\nAccepted for the sake of etcd's files and scripts:\n"
        + &String::from_iter(RETIRED.iter().map(entry))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_topics_are_in_the_tables_order_and_the_common_flags_exist() {
        let places = TOPICS
            .map(|(first, _)| SETTINGS.iter().position(|setting| setting.name == first).unwrap());
        assert!(places[0] == 0 && places.is_sorted());
        for flag in COMMON_FLAGS.split_whitespace().filter_map(|word| word.strip_prefix("--")) {
            assert!(flag == "help`" || described_flags().any(|(name, _)| name == flag), "{flag}");
        }
    }
}
