//! What commands print, in etcdutl's formats.

use std::io::Write;
use std::process::ExitCode;

use serde_json::Value;

use crate::ETCD_VERSION;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Simple,
    Table,
    Json,
    Fields,
}

pub struct Field {
    /// In a table, in JSON and in the list of fields.
    pub names: [&'static str; 3],
    pub value: Value,
    /// For people.
    pub shown: String,
}

impl Field {
    pub fn new(names: [&'static str; 3], value: impl Into<Value> + ToString) -> Self {
        Self { names, shown: value.to_string(), value: value.into() }
    }

    pub fn shown_as(self, shown: String) -> Self {
        Self { shown, ..self }
    }
}

/// `print!` would panic on a closed pipe.
pub fn print(text: &str) -> ExitCode {
    std::io::stdout().write_all(text.as_bytes()).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

/// Scripts read the first line of the program that they take this for.
pub fn version() -> String {
    let (own, api) = (env!("CARGO_PKG_VERSION"), ETCD_VERSION.trim_end_matches(".0"));
    match super::program_name().as_str() {
        "etcd" => format!("etcd Version: {ETCD_VERSION}\nquorate {own}\n"),
        "etcdutl" => {
            format!("etcdutl version: {ETCD_VERSION}\nAPI version: {api}\nquorate {own}\n")
        }
        _ => format!("quorate {own}\netcd Version: {ETCD_VERSION}\n"),
    }
}

pub fn record(fields: &[Field], format: Format) -> String {
    let each = |show: &dyn Fn(&Field) -> String| fields.iter().map(show).collect::<Vec<_>>();
    let plain = |value: &Value| value.as_str().map_or(value.to_string(), str::to_owned);
    match format {
        Format::Simple => each(&|field| field.shown.clone()).join(", ") + "\n",
        Format::Table => {
            table(&each(&|f| f.names[0].to_owned()), &[each(&|f| f.shown.clone())], true)
        }
        Format::Json => {
            format!("{{{}}}\n", each(&|f| format!("{:?}:{}", f.names[1], f.value)).join(","))
        }
        Format::Fields => each(&|f| format!("{:?} : {}\n", f.names[2], plain(&f.value))).concat(),
    }
}

pub fn table(headings: &[String], rows: &[Vec<String>], to_the_right: bool) -> String {
    let width = |n: usize| {
        rows.iter().map(|row| row[n].chars().count()).fold(headings[n].len(), usize::max)
    };
    let widths: Vec<_> = (0..headings.len()).map(width).collect();
    let rule = |[left, middle, right]: [&str; 3]| {
        let spans: Vec<_> = widths.iter().map(|width| "─".repeat(width + 2)).collect();
        format!("{left}{}{right}\n", spans.join(middle))
    };
    let line = |cells: &[String], pad: fn(&str, usize) -> String| {
        let cells: Vec<_> =
            cells.iter().zip(&widths).map(|(cell, width)| pad(cell, *width)).collect();
        format!("│ {} │\n", cells.join(" │ "))
    };
    let pad = if to_the_right {
        |cell: &str, width| format!("{cell:>width$}")
    } else {
        |cell: &str, width| format!("{cell:width$}")
    };
    let body: String = rows.iter().map(|row| line(row, pad)).collect();
    let head = line(headings, |cell, width| format!("{cell:^width$}"));
    [rule(["┌", "┬", "┐"]), head, rule(["├", "┼", "┤"]), body, rule(["└", "┴", "┘"])].concat()
}

/// In powers of 1,000, with one decimal below ten.
pub fn size(bytes: u64) -> String {
    let power = bytes.checked_ilog(1000).unwrap_or(0);
    let value = (bytes as f64 / 1000f64.powi(power as i32) * 10.0).round() / 10.0;
    let decimals = usize::from(value < 10.0 && power > 0);
    format!("{value:.decimals$} {}", ["B", "kB", "MB", "GB", "TB", "PB", "EB"][power as usize])
}

#[cfg(test)]
mod tests {
    #[test]
    fn sizes_read_as_etcdutl_prints_them() {
        assert_eq!(
            [0, 20_480, 2_097_152, 94_400_000].map(super::size),
            ["0 B", "20 kB", "2.1 MB", "94 MB"]
        );
    }
}
