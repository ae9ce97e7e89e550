//! The command line. Without a subcommand it runs a member, and takes etcd's flags in Go's syntax.
//! The subcommands take those of etcdutl and etcdctl.

mod check;
mod daemon;
mod discovery;
mod files;
mod gateway;
mod output;
mod progress;
mod proxy;
mod serve;

use std::error::Error;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

use output::Format;

type Outcome = Result<ExitCode, Box<dyn Error>>;

/// Without a command, quorate runs a member: see `quorate --help`.
#[derive(Parser)]
#[command(name = "quorate")]
struct Arguments {
    /// The format of the output
    #[arg(short, long, global = true, default_value = "simple")]
    write_out: Format,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Restores or inspects a backup
    #[command(subcommand)]
    Snapshot(SnapshotCommand),
    /// Defragments the data directory of a member that is stopped
    Defrag {
        #[arg(long)]
        data_dir: PathBuf,
    },
    /// Prints the hash of the history in a backup or a database
    Hashkv {
        file: PathBuf,
        /// The last revision to hash; 0 is the latest
        #[arg(long, default_value_t = 0)]
        rev: i64,
    },
    /// Checks a configuration file or a running cluster
    #[command(subcommand)]
    Check(check::Check),
    /// Forwards TCP connections to a cluster
    #[command(subcommand)]
    Gateway(Daemon<gateway::Start>),
    /// Serves a cluster's API, with a cache and shared watches
    #[command(subcommand)]
    GrpcProxy(Daemon<proxy::Start>),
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
    /// Makes a new member's data directory from a backup
    Restore(Box<files::Restore>),
    /// Prints a backup's hash, revision, number of keys and size
    Status { file: PathBuf },
}

pub fn run() -> ExitCode {
    if !names_a_command() {
        return serve::run();
    }
    let Arguments { write_out, command } = Arguments::parse();
    let outcome = match command {
        Command::Snapshot(SnapshotCommand::Restore(restore)) => restore.run(),
        Command::Snapshot(SnapshotCommand::Status { file }) => files::status(&file, write_out),
        Command::Defrag { data_dir } => files::defragment(&data_dir),
        Command::Hashkv { file, rev } => files::hash_kv(&file, rev, write_out),
        Command::Check(check) => check.run(write_out),
        Command::Gateway(Daemon::Start(start)) => start.run(),
        Command::GrpcProxy(Daemon::Start(start)) => start.run(),
        Command::Version => Ok(output::print(&output::version())),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("Error: {error}");
        ExitCode::FAILURE
    })
}

fn names_a_command() -> bool {
    let mut words = std::env::args_os().map(|word| word.to_string_lossy().into_owned());
    let (program, first) = (words.next().unwrap_or_default(), words.next());
    let is_command = |word: String| {
        !word.starts_with('-') || matches!(word.split('=').next(), Some("-w" | "--write-out"))
    };
    program.rsplit('/').next() == Some("etcdutl") || first.is_some_and(is_command)
}
