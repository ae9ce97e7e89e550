//! The man page and the shells' completions, from the commands and the table of settings.

use std::io::{self, Write};

use clap::{Arg, ArgAction, Command, CommandFactory};
use clap_complete::Shell;
use clap_mangen::Man;

use super::CommandLine;
use crate::config;

const DESCRIPTION: &str = "Without a command, quorate runs one member of a cluster. Each of its flags is also an \
    environment variable (--data-dir is ETCD_DATA_DIR) and a key of the YAML file, where TLS and \
    discovery have sections. Started through a link \
    named etcd or etcdutl, it stands in for that program.";

/// A member's flags are in Go's syntax and are parsed elsewhere. Here they are only described.
fn whole_command() -> Command {
    let flag = |(name, help): (&'static str, String)| {
        Arg::new(name).long(name).value_name("VALUE").help(help)
    };
    let version =
        Arg::new("version").long("version").action(ArgAction::Version).help("Prints the version");
    let command =
        CommandLine::command().version(env!("CARGO_PKG_VERSION")).disable_version_flag(true);
    let command = command.about(env!("CARGO_PKG_DESCRIPTION")).long_about(DESCRIPTION);
    command.subcommand_required(false).arg(version).args(config::described_flags().map(flag))
}

pub fn completions(shell: Shell) -> Vec<u8> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut whole_command(), "quorate", &mut script);
    script
}

pub fn man_page() -> io::Result<Vec<u8>> {
    let (mut page, command) = (Vec::new(), whole_command());
    let man = Man::new(command.clone());
    man.render_title(&mut page)?;
    man.render_name_section(&mut page)?;
    writeln!(page, ".SH SYNOPSIS\n.B quorate\n[FLAGS]\n.br\n.B quorate\nCOMMAND [FLAGS]")?;
    man.render_description_section(&mut page)?;
    man.render_options_section(&mut page)?;
    describe_commands(&command, "quorate", &mut page)?;
    page.extend(include_bytes!("manual.roff"));
    Ok(page)
}

fn describe_commands(parent: &Command, path: &str, page: &mut Vec<u8>) -> io::Result<()> {
    for command in parent.get_subcommands() {
        let path = format!("{path} {}", command.get_name());
        if command.has_subcommands() {
            describe_commands(command, &path, page)?;
            continue;
        }
        let (man, mut text) = (Man::new(command.clone().disable_help_flag(true)), Vec::new());
        man.render_description_section(&mut text)?;
        man.render_options_section(&mut text)?;
        writeln!(page, ".SH \"{}\"", path.to_uppercase())?;
        let text = String::from_utf8_lossy(&text);
        text.lines()
            .filter(|line| !line.starts_with(".SH "))
            .try_for_each(|line| writeln!(page, "{line}"))?;
    }
    Ok(())
}
