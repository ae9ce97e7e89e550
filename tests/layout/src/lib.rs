//! Checks the rules of docs/architecture.md on imports and names, by parsing the source.
//!
//! An import counts where the item is defined, not where it is re-exported. A folder is one module to
//! its siblings, and its files may use what its `mod.rs` defines. Tests may import anything.

#![cfg(test)]

mod imports;
mod names;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use imports::{Import, between_siblings};

/// Each imports only from those after it.
const LAYERS: [&str; 11] = [
    "cli",
    "console",
    "client",
    "node",
    "proxy",
    "api",
    "rpc",
    "backup",
    "telemetry",
    "net",
    "config",
];
const SHARED_CRATES: [&str; 4] = ["messages", "model", "runtime", "proto"];
const IN_EACH_ACTOR: [&str; 9] =
    ["Core", "Config", "Input", "Inputs", "Outputs", "Effect", "Effects", "Event", "Timer"];

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

fn actor_crates() -> impl Iterator<Item = PathBuf> {
    let entries = std::fs::read_dir(root().join("actors")).unwrap();
    entries.map(|entry| entry.unwrap().path()).filter(|path| path.is_dir())
}

fn leads_to(imports: &BTreeSet<Import>, from: &str, goal: &str) -> bool {
    let (mut seen, mut next) = (BTreeSet::new(), vec![from]);
    while let Some(module) = next.pop() {
        if seen.insert(module) {
            next.extend(imports.iter().filter(|i| i.from == module).map(|i| i.to.as_str()));
        }
    }
    seen.contains(goal)
}

#[test]
fn no_module_imports_one_that_imports_it() {
    let mut in_cycles = Vec::new();
    for folder in actor_crates().chain([root(), root().join("proto")]) {
        let imports = between_siblings(&folder.join("src"));
        let cyclic = imports.iter().filter(|import| leads_to(&imports, &import.to, &import.from));
        let name = folder.file_name().unwrap_or("quorate".as_ref()).display();
        in_cycles.extend(cyclic.map(|Import { from, to }| format!("{name}: {from} imports {to}")));
    }
    assert!(in_cycles.is_empty(), "{}", in_cycles.join("\n"));
}

#[test]
fn a_folder_of_the_daemon_imports_only_from_those_below_it() {
    let imports = between_siblings(&root().join("src"));
    let top_level = Vec::from_iter(imports.iter().filter(|import| !import.from.contains("::")));
    assert!(top_level.len() > LAYERS.len());
    for Import { from, to } in top_level {
        let place = |name: &str| LAYERS.iter().position(|layer| *layer == name);
        assert!(place(from).is_some() && place(from) < place(to), "{from} imports {to}");
    }
}

#[test]
fn no_actor_depends_on_another() {
    for folder in actor_crates() {
        let manifest = std::fs::read_to_string(folder.join("Cargo.toml")).unwrap();
        let own =
            manifest.lines().filter_map(|line| line.strip_prefix("quorate-")?.split_once('.'));
        for (name, _) in own {
            assert!(SHARED_CRATES.contains(&name), "{} depends on {name}", folder.display());
        }
    }
}

#[test]
fn one_name_means_one_type() {
    let mut files = BTreeMap::<_, Vec<_>>::new();
    for (name, file) in actor_crates().chain([root()]).flat_map(|c| names::types(&c.join("src"))) {
        files.entry(name).or_default().push(file);
    }
    assert!(files["Core"].len() >= 8);
    files.retain(|name, files| files.len() > 1 && !IN_EACH_ACTOR.contains(&name.as_str()));
    assert!(files.is_empty(), "{files:#?}");
}

#[test]
fn the_architecture_page_names_only_files_that_exist() {
    let page = std::fs::read_to_string(root().join("docs/architecture.md")).unwrap();
    let is_path = |code: &&str| {
        ["src/", "actors/", "tests/", "proto/"].iter().any(|top| code.starts_with(top))
    };
    let paths = Vec::from_iter(page.split('`').filter(is_path));
    assert!(paths.len() > 20);
    for path in paths {
        assert!(root().join(path).exists(), "{path}");
    }
}
