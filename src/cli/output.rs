//! What commands print, in etcdutl's formats.

pub use quorate_model::text::size;
use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use comfy_table::{CellAlignment, ContentLineStyle, LineStyle, Table, TableStyle};
use serde::Serializer;
use serde_json::Value;

use crate::ETCD_VERSION;

const BORDERS: TableStyle = TableStyle::new()
    .top_border(LineStyle::new('┌', '─', '┬', '┐'))
    .header_lines(ContentLineStyle::new('│', '│', '│'))
    .header_separator(LineStyle::new('├', '─', '┼', '┤'))
    .content_lines(ContentLineStyle::new('│', '│', '│'))
    .bottom_border(LineStyle::new('└', '─', '┴', '┘'));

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
    let mut stdout = std::io::stdout();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Ok(()) => return ExitCode::SUCCESS,
        Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => {}
        Err(error) => eprintln!("Error: cannot print: {error}"),
    }
    ExitCode::FAILURE
}

/// An error, with the file that it is about.
pub fn about(file: &Path, error: impl std::fmt::Display) -> String {
    format!("{}: {error}", file.display())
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
        Format::Table => table(
            &each(&|f| f.names[0].to_owned()),
            &[each(&|f| f.shown.clone())],
            CellAlignment::Right,
        ),
        Format::Json => {
            format!("{{{}}}\n", each(&|f| format!("{:?}:{}", f.names[1], f.value)).join(","))
        }
        Format::Fields => each(&|f| format!("{:?} : {}\n", f.names[2], plain(&f.value))).concat(),
    }
}

pub fn table(headings: &[String], rows: &[Vec<String>], alignment: CellAlignment) -> String {
    let mut table = Table::new();
    table.load_style(BORDERS).set_header(headings).add_rows(rows);
    // etcdutl puts the odd space after a heading, and comfy-table would put it before.
    let widths = table.column_max_content_widths().into_iter().map(usize::from);
    table.set_header(headings.iter().zip(widths).map(|(text, width)| format!("{text:^width$}")));
    table.column_iter_mut().for_each(|column| column.set_cell_alignment(alignment));
    format!("{table}\n")
}

/// One of a command's many results. It is an object in JSON.
pub trait TableRow: serde::Serialize {
    const HEADINGS: &[&str];

    /// Text that is safe for a terminal. The last may be long, since it pads no other row.
    fn cells(&self) -> Vec<String>;
}

/// The last may have 256 characters, and the others 48. JSON has them whole.
fn short_cells(row: &impl TableRow) -> Vec<String> {
    let mut cells = row.cells();
    let limits = std::iter::once(256).chain(std::iter::repeat(48));
    for (cell, limit) in cells.iter_mut().rev().zip(limits) {
        if let Some((end, _)) = cell.char_indices().nth(limit) {
            cell.replace_range(end.., "...");
        }
    }
    cells
}

pub fn print_rows<R: TableRow>(rows: impl IntoIterator<Item = R>, format: Format) -> ExitCode {
    let (headings, rows) =
        (Vec::from_iter(R::HEADINGS.iter().map(ToString::to_string)), rows.into_iter());
    print(&match format {
        Format::Json => {
            let mut array = Vec::new();
            let written = serde_json::Serializer::new(&mut array).collect_seq(rows);
            written.expect("its keys are strings");
            String::from_utf8(array).expect("JSON is text") + "\n"
        }
        Format::Table => table(
            &headings,
            &Vec::from_iter(rows.map(|row| short_cells(&row))),
            CellAlignment::Left,
        ),
        Format::Simple | Format::Fields => columns(rows),
    })
}

/// A table without borders, in which `-` stands for an empty cell.
pub fn columns<R: TableRow>(rows: impl IntoIterator<Item = R>) -> String {
    let headings = Vec::from_iter(R::HEADINGS.iter().map(ToString::to_string));
    let lines =
        Vec::from_iter([headings].into_iter().chain(rows.into_iter().map(|row| short_cells(&row))));
    let width =
        |column: usize| lines.iter().map(|cells| cells[column].chars().count()).max().unwrap_or(0);
    let widths = Vec::from_iter((0..R::HEADINGS.len() - 1).map(width).chain([0]));
    let line = |cells: &Vec<String>| {
        let cells = cells.iter().map(|cell| if cell.is_empty() { "-" } else { cell });
        Vec::from_iter(cells.zip(&widths).map(|(cell, width)| format!("{cell:width$}"))).join("  ")
            + "\n"
    };
    lines.iter().map(line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_is_drawn_as_etcdutl_draws_it() {
        let fields = [Field::new(["HASH"; 3], 1234567), Field::new(["KEYS"; 3], 1)];
        let lines = [
            "┌─────────┬──────┐",
            "│  HASH   │ KEYS │",
            "├─────────┼──────┤",
            "│ 1234567 │    1 │",
            "└─────────┴──────┘\n",
        ];
        assert_eq!(record(&fields, Format::Table), lines.join("\n"));
    }

    #[test]
    fn sizes_read_as_etcdutl_prints_them() {
        assert_eq!(
            [0, 20_480, 2_097_152, 94_400_000].map(size),
            ["0 B", "20 kB", "2.1 MB", "94 MB"]
        );
    }
}
