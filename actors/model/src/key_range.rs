//! The keys that a request names, decoded once from etcd's `key` and `range_end`.

use bytes::Bytes;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum KeyRange {
    Single(Bytes),
    /// From `start` up to, but without, `end`. Empty unless `start < end`.
    Between {
        start: Bytes,
        end: Bytes,
    },
    From(Bytes),
}

/// The `range_end` that covers all the keys that begin with `prefix`.
pub fn prefix_end(prefix: &[u8]) -> Bytes {
    match prefix.iter().rposition(|byte| *byte < u8::MAX) {
        Some(last) => [&prefix[..last], &[prefix[last] + 1]].concat().into(),
        None => Bytes::from_static(&[0]),
    }
}

impl KeyRange {
    pub fn new(key: &Bytes, range_end: &Bytes) -> Self {
        match &range_end[..] {
            [] => Self::Single(key.clone()),
            [0] => Self::From(key.clone()),
            _ => Self::Between { start: key.clone(), end: range_end.clone() },
        }
    }

    pub fn start(&self) -> &Bytes {
        match self {
            Self::Single(start) | Self::Between { start, .. } | Self::From(start) => start,
        }
    }

    /// As a request spells it.
    pub fn range_end(&self) -> &[u8] {
        match self {
            Self::Single(_) => &[],
            Self::From(_) => &[0],
            Self::Between { end, .. } => end,
        }
    }

    /// All the keys that begin with `prefix`.
    pub fn prefix(prefix: Bytes) -> Self {
        let end = prefix_end(&prefix);
        Self::new(&if prefix.is_empty() { Bytes::from_static(&[0]) } else { prefix }, &end)
    }

    pub fn contains(&self, key: &[u8]) -> bool {
        match self {
            Self::Single(only) => key == only,
            Self::Between { start, end } => &start[..] <= key && key < &end[..],
            Self::From(start) => &start[..] <= key,
        }
    }

    pub fn is_empty(&self) -> bool {
        matches!(self, Self::Between { start, end } if start >= end)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn members(key: &'static str, range_end: &'static str) -> Vec<&'static str> {
        let range = KeyRange::new(&key.into(), &range_end.into());
        ["a", "b", "b\0", "c", "z"].into_iter().filter(|k| range.contains(k.as_bytes())).collect()
    }

    #[test]
    fn range_end_selects_one_key_an_interval_or_all_that_follow() {
        assert_eq!(members("b", ""), ["b"]);
        assert_eq!(members("b", "c"), ["b", "b\0"]);
        assert_eq!(members("b", "\0"), ["b", "b\0", "c", "z"]);
        assert!(members("c", "b").is_empty());
    }
}
