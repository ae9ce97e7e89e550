//! The lines in which two texts differ.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use similar::{ChangeTag, TextDiff};

const CONTEXT_LINES: usize = 3;
/// After this the result is still right, but longer than it need be.
const TIMEOUT: Duration = Duration::from_secs(1);
const LINES_MAX: usize = 5000;

#[derive(Deserialize)]
pub struct DiffRequest {
    before: String,
    after: String,
}

#[derive(Serialize)]
pub struct TextDifference {
    hunks: Vec<Vec<DiffLine>>,
    is_partial: bool,
}

#[derive(Serialize)]
struct DiffLine {
    sign: char,
    /// Its number on each side, from 1.
    before: Option<usize>,
    after: Option<usize>,
    text: String,
}

pub fn of(request: &DiffRequest) -> TextDifference {
    // A final line break makes an empty line, and so shows as a difference.
    let [before, after] = [&request.before, &request.after]
        .map(|text| Vec::from_iter(text.split('\n').filter(|_| !text.is_empty())));
    let diff = TextDiff::configure().timeout(TIMEOUT).diff_slices(&before, &after);
    let (mut hunks, mut room) = (Vec::new(), LINES_MAX);
    for group in diff.grouped_ops(CONTEXT_LINES) {
        let lines =
            group.iter().flat_map(|op| diff.iter_changes(op)).take(room).map(|change| DiffLine {
                sign: match change.tag() {
                    ChangeTag::Equal => ' ',
                    ChangeTag::Delete => '-',
                    ChangeTag::Insert => '+',
                },
                before: change.old_index().map(|index| index + 1),
                after: change.new_index().map(|index| index + 1),
                text: change.value().to_owned(),
            });
        let lines = Vec::from_iter(lines);
        room -= lines.len();
        hunks.extend((!lines.is_empty()).then_some(lines));
    }
    TextDifference { hunks, is_partial: room == 0 }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines(before: &str, after: &str) -> Vec<String> {
        let hunks = of(&DiffRequest { before: before.into(), after: after.into() }).hunks;
        hunks.into_iter().flatten().map(|line| format!("{}{}", line.sign, line.text)).collect()
    }

    #[test]
    fn a_final_line_break_is_a_difference_and_an_empty_text_has_no_line() {
        assert_eq!(lines("a", "a\n"), [" a", "+"]);
        assert_eq!(lines("", "a"), ["+a"]);
        assert!(lines("a\nb", "a\nb").is_empty());
    }
}
