//! The command line. Without a subcommand it runs a member, and takes etcd's flags in Go's syntax.
//! The subcommands take those of etcdutl and etcdctl, and are parsed by clap.
//!
//! ```text
//! quorate --data-dir d                   serve: a member, with its flags read by `config`
//! quorate snapshot restore f             snapshot, and likewise each command has its file or folder
//! etcdutl --data-dir d defrag            through a link; the flag is moved behind its command
//! ```
//!
//! `connection`, `daemon`, `discovery`, `output`, `progress` and `stored` hold what several commands share.

mod archive;
mod check;
mod connection;
mod console;
mod daemon;
mod defrag;
mod discovery;
mod gateway;
mod hashkv;
mod history;
mod keys;
mod limit;
mod manual;
mod output;
mod progress;
mod proxy;
mod restart;
mod serve;
mod snapshot;
mod standby;
mod stored;
mod top;
mod undo;
mod usage;

use std::error::Error;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use keys::KeyFlag;
use output::Format;

const NO_MIGRATION: &str = "there is nothing to migrate: a member opens an earlier release's data by \
    itself, and data moves from and to etcd by `snapshot restore`";

/// No member has these, and people put them before their command.
const COMMAND_FLAGS: [&str; 8] =
    ["-w", "--write-out", "--endpoints", "--user", "--password", "--cacert", "--cert", "--key"];

type CommandResult = Result<ExitCode, Box<dyn Error>>;

/// Without a command, quorate runs a member: see `quorate --help`. To read and write keys, use etcdctl.
#[derive(Parser)]
#[command(name = "quorate")]
struct CommandLine {
    /// The format of the output
    #[arg(short, long, global = true, default_value = "simple", display_order = 900)]
    write_out: Format,
    /// Has no effect: a file that is in use is refused at once
    #[arg(long, global = true, hide = true)]
    timeout: Option<String>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Takes, restores or inspects a backup
    #[command(subcommand)]
    Snapshot(SnapshotCommand),
    /// Defragments the data directory of a member that is stopped
    Defrag {
        #[arg(long)]
        data_dir: PathBuf,
        #[command(flatten)]
        keys: KeyFlag,
    },
    /// Prints the hash of the history in a backup or a database
    Hashkv {
        file: PathBuf,
        /// The last revision to hash; 0 is the latest
        #[arg(long, default_value_t = 0)]
        rev: i64,
        #[command(flatten)]
        keys: KeyFlag,
    },
    /// Checks a configuration file or a running cluster
    #[command(subcommand)]
    Check(check::CheckCommand),
    /// Lists or verifies a continuous backup
    #[command(subcommand)]
    Backup(archive::BackupCommand),
    /// Puts a range of keys back as it was, in a running cluster
    Undo(Box<undo::UndoFlags>),
    /// Moves a running cluster to Quorate, and back
    #[command(subcommand)]
    Standby(standby::StandbyCommand),
    /// Bounds what a user may do, or what a prefix may hold
    #[command(subcommand)]
    Limit(limit::LimitCommand),
    /// Shows who changed a key, and when
    History(Box<history::HistoryFlags>),
    /// Shows what fills the store, by prefix
    Usage(Box<usage::UsageFlags>),
    /// Shows who keeps the cluster busy
    Top(Box<top::TopFlags>),
    /// Shows a cluster in the browser
    Console(Box<console::ConsoleFlags>),
    /// Forwards TCP connections to a cluster
    #[command(subcommand)]
    Gateway(Daemon<gateway::GatewayFlags>),
    /// Serves a cluster's API, with a cache and shared watches
    #[command(subcommand)]
    GrpcProxy(Daemon<proxy::ProxyFlags>),
    /// Refuses: a member brings an older data directory up to date by itself
    #[command(hide = true)]
    Migrate {
        #[arg(allow_hyphen_values = true)]
        flags: Vec<String>,
    },
    /// Prints a shell's completion script
    Completion { shell: clap_complete::Shell },
    /// Prints the man page, in roff; to read it: quorate manual | man -l -
    Manual,
    /// Prints the version
    Version,
}

#[derive(Subcommand)]
enum Daemon<A: clap::Args> {
    /// Runs it until SIGTERM or SIGINT
    Start(Box<A>),
}

#[derive(Subcommand)]
enum SnapshotCommand {
    /// Backs up a running member of Quorate or etcd
    Save(Box<snapshot::Save>),
    /// Makes a new member's data directory from a backup
    Restore(Box<snapshot::Restore>),
    /// Prints a backup's hash, revision, number of keys and size
    Status {
        file: PathBuf,
        #[command(flatten)]
        keys: KeyFlag,
    },
}

impl CommandLine {
    fn given() -> Self {
        let root = as_in_go(Self::command());
        let mut words = commands_first(&root, std::env::args_os().collect());
        drop_empty_files(&mut words);
        Self::from_arg_matches(&root.get_matches_from(words)).unwrap_or_else(|error| error.exit())
    }
}

/// The last of a repeated flag counts, and an empty variable is unset.
fn as_in_go(command: clap::Command) -> clap::Command {
    let is_empty = |name: &OsStr| std::env::var_os(name).is_some_and(|value| value.is_empty());
    let unset =
        |arg: clap::Arg| if arg.get_env().is_some_and(is_empty) { arg.env(None) } else { arg };
    command.args_override_self(true).mut_args(unset).mut_subcommands(as_in_go)
}

/// A template leaves a file's name empty where there is none, and clap refuses that.
fn drop_empty_files(words: &mut Vec<OsString>) {
    for flag in ["--cacert", "--cert", "--key", "--trusted-ca-file", "--encryption-key-file"] {
        words.retain(|word| *word != *format!("{flag}="));
        while let Some(at) = words.windows(2).position(|pair| pair == [flag, ""]) {
            words.drain(at..at + 2);
        }
    }
}

pub fn run() -> ExitCode {
    if !names_a_command() {
        return serve::run();
    }
    let CommandLine { write_out, timeout, command } = CommandLine::given();
    if timeout.is_some() {
        eprintln!("Warning: --timeout has no effect: a file that is in use is refused at once");
    }
    let outcome = match command {
        Command::Snapshot(SnapshotCommand::Save(save)) => save.run(),
        Command::Snapshot(SnapshotCommand::Restore(restore)) => restore.run(),
        Command::Snapshot(SnapshotCommand::Status { file, keys }) => {
            snapshot::status(&file, &keys, write_out)
        }
        Command::Defrag { data_dir, keys } => defrag::run(&data_dir, &keys),
        Command::Hashkv { file, rev, keys } => hashkv::run(&file, rev, &keys, write_out),
        Command::Check(check) => check.run(write_out),
        Command::Backup(backup) => backup.run(write_out),
        Command::Undo(undo) => undo.run(write_out),
        Command::Standby(standby) => standby.run(write_out),
        Command::Limit(limit) => limit.run(write_out),
        Command::History(history) => history.run(write_out),
        Command::Usage(usage) => usage.run(write_out),
        Command::Top(top) => top.run(write_out),
        Command::Console(console) => console.run(),
        Command::Gateway(Daemon::Start(start)) => start.run(),
        Command::GrpcProxy(Daemon::Start(start)) => start.run(),
        Command::Migrate { .. } => Err(NO_MIGRATION.into()),
        Command::Completion { shell } => {
            Ok(output::print(&String::from_utf8_lossy(&manual::completions(shell))))
        }
        Command::Manual => manual::man_page()
            .map(|page| output::print(&String::from_utf8_lossy(&page)))
            .map_err(Into::into),
        Command::Version => Ok(output::print(&output::version())),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("Error: {error}");
        ExitCode::FAILURE
    })
}

/// The name that the program was started under, which may be a link's.
fn program_name() -> String {
    let path = PathBuf::from(std::env::args_os().next().unwrap_or_default());
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

fn names_a_command() -> bool {
    let first = std::env::args_os().nth(1).map(|word| word.to_string_lossy().into_owned());
    let is_command = |word: String| {
        !word.starts_with('-')
            || COMMAND_FLAGS.contains(&word.split('=').next().unwrap_or_default())
    };
    program_name() == "etcdutl" || first.is_some_and(is_command)
}

/// etcdutl takes a command's flags before the command too, and clap only after it. As there, a flag
/// that comes first has a value, after `=` or as the next word.
fn commands_first(mut command: &clap::Command, mut words: Vec<OsString>) -> Vec<OsString> {
    let (mut placed, mut next) = (1, 1);
    while let Some(word) = words.get(next).map(|word| word.to_string_lossy()) {
        if word.starts_with('-') {
            let is_bare = !word.contains('=') && (word.starts_with("--") || word.len() == 2);
            next += 1 + usize::from(is_bare);
        } else if let Some(subcommand) = command.find_subcommand(&*word) {
            words[placed..=next].rotate_right(1);
            (command, placed, next) = (subcommand, placed + 1, next + 1);
        } else {
            break;
        }
    }
    words
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flag_may_be_repeated_and_a_file_may_have_no_name() {
        let given = ["q", "grpc-proxy", "start", "--cacert=", "--cert", "", "--debug", "--debug"];
        let mut words = given.map(OsString::from).to_vec();
        drop_empty_files(&mut words);
        assert_eq!(words, ["q", "grpc-proxy", "start", "--debug", "--debug"]);
        as_in_go(CommandLine::command()).try_get_matches_from(words).unwrap();
    }

    #[test]
    fn no_two_arguments_of_a_command_collide() {
        CommandLine::command().debug_assert();
    }

    #[test]
    fn flags_may_come_before_their_command() {
        for (given, meant) in [
            ("u --data-dir d snapshot restore f", "u snapshot restore --data-dir d f"),
            ("u -wjson snapshot --name=a restore f", "u snapshot restore -wjson --name=a f"),
            ("u --data-dir snapshot defrag", "u defrag --data-dir snapshot"),
            ("u snapshot status restore -w table", "u snapshot status restore -w table"),
            ("u --help", "u --help"),
        ] {
            let words =
                commands_first(&CommandLine::command(), given.split(' ').map(Into::into).collect());
            assert_eq!(words, meant.split(' ').collect::<Vec<_>>());
        }
    }
}
