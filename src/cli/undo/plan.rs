//! What an undo would change. It is kept in a file without a name, so memory does not grow with it.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::io::{self, BufRead, BufWriter, Read, Write};

use bytes::Bytes;
use prost::Message;
use quorate_model::Revision;
use quorate_model::text::escape;
use quorate_proto::KeyValue;
use quorate_runtime::encryption::{ScratchFile, ScratchWriter};
use quorate_standby::RemoteCluster;

use super::pages::KeyPages;

/// So many changes are listed before the question.
const SHOWN_MAX: usize = 20;
const KNOWN_LEASES_MAX: usize = 100_000;

#[derive(Clone, PartialEq, Message)]
pub struct KeyChange {
    #[prost(bytes = "bytes", tag = "1")]
    pub key: Bytes,
    /// As it was seen. Zero if the key was absent.
    #[prost(int64, tag = "2")]
    pub mod_revision: i64,
    /// Without one, the key is deleted.
    #[prost(bytes = "bytes", optional, tag = "3")]
    pub value: Option<Bytes>,
    #[prost(int64, tag = "4")]
    pub lease: i64,
    /// It is only listed, since its lease is gone.
    #[prost(bool, tag = "5")]
    pub is_skipped: bool,
}

impl KeyChange {
    fn action(&self) -> &'static str {
        match (&self.value, self.mod_revision) {
            _ if self.is_skipped => "skip",
            (None, _) => "delete",
            (Some(_), 0) => "create",
            (Some(_), _) => "change",
        }
    }
}

pub struct UndoPlan {
    file: ScratchFile,
    /// By action.
    counts: BTreeMap<&'static str, u64>,
    /// How many keys come back without the lease that they had.
    detached: u64,
}

fn on_disk(error: io::Error) -> String {
    format!("cannot keep the changes in a temporary file: {error}; set TMPDIR")
}

impl UndoPlan {
    pub async fn make(
        cluster: &RemoteCluster,
        mut past: KeyPages<'_>,
        mut present: KeyPages<'_>,
        detaches: bool,
    ) -> Result<Self, String> {
        let mut out = ScratchWriter::create(&std::env::temp_dir()).map_err(on_disk)?;
        let (mut counts, mut detached) = (BTreeMap::new(), 0);
        let mut known_leases = BTreeMap::new();
        loop {
            let order = match (past.peek().await?, present.peek().await?) {
                (None, None) => break,
                (Some(then), Some(now)) => then.fields().key.cmp(now.fields().key),
                (Some(_), None) => Ordering::Less,
                (None, Some(_)) => Ordering::Greater,
            };
            let then = order.is_le().then(|| past.take()).flatten();
            let now = order.is_ge().then(|| present.take()).flatten();
            let lease = then.as_ref().map_or(0, |then| then.fields().lease);
            let is_lost = is_gone(cluster, lease, &mut known_leases).await?;
            let Some(change) = difference(then, now, if is_lost { 0 } else { lease }) else {
                continue;
            };
            let change = KeyChange { is_skipped: is_lost && !detaches, ..change };
            detached += u64::from(is_lost && detaches);
            *counts.entry(change.action()).or_default() += 1;
            out.write_all(&(change.encoded_len() as u32).to_le_bytes()).map_err(on_disk)?;
            out.write_all(&change.encode_to_vec()).map_err(on_disk)?;
        }
        Ok(Self { file: out.finish().map_err(on_disk)?, counts, detached })
    }

    fn count(&self, action: &str) -> u64 {
        self.counts.get(action).copied().unwrap_or(0)
    }

    pub fn len(&self) -> u64 {
        self.counts.values().sum::<u64>() - self.count("skip")
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// In key order.
    pub fn changes(&self) -> Result<impl Iterator<Item = Result<KeyChange, String>>, String> {
        let mut file = self.file.reader().map_err(on_disk)?;
        let mut next = move || -> io::Result<Option<KeyChange>> {
            if file.fill_buf()?.is_empty() {
                return Ok(None);
            }
            let mut length = [0; 4];
            file.read_exact(&mut length)?;
            let mut encoded = vec![0; u32::from_le_bytes(length) as usize];
            file.read_exact(&mut encoded)?;
            Ok(Some(KeyChange::decode(Bytes::from(encoded))?))
        };
        Ok(std::iter::from_fn(move || next().map_err(on_disk).transpose()))
    }

    pub fn show(&self, revision: Revision, lists_all: bool) -> Result<(), String> {
        let (mut out, shown) =
            (BufWriter::new(io::stdout()), if lists_all { usize::MAX } else { SHOWN_MAX });
        let unprinted = |error| format!("cannot print: {error}");
        for change in self.changes()?.take(shown) {
            let change = change?;
            writeln!(out, "{:8}{}", change.action(), escape(&change.key)).map_err(unprinted)?;
        }
        let [create, change, delete, skip] =
            ["create", "change", "delete", "skip"].map(|action| self.count(action));
        let unlisted = (self.len() + skip).saturating_sub(shown as u64);
        let lines = [
            (unlisted > 0, format!("... and {unlisted} more, which --dry-run lists")),
            (self.is_empty(), format!("There is nothing to put back from revision {revision}.")),
            (
                !self.is_empty(),
                format!(
                    "Back to revision {revision}: {create} to create, {change} to change, {delete} to delete."
                ),
            ),
            (
                skip > 0,
                format!(
                    "Left as they are, since their lease is gone: {skip}. --without-lost-leases puts them back too."
                ),
            ),
            (
                self.detached > 0,
                format!(
                    "Put back with no lease, since theirs is gone: {}. They will not expire.",
                    self.detached
                ),
            ),
        ];
        let mut lines = lines.iter().filter(|(applies, _)| *applies);
        lines
            .try_for_each(|(_, line)| writeln!(out, "{line}"))
            .and_then(|()| out.flush())
            .map_err(unprinted)
    }
}

/// `None` if the key has that value and that lease already.
fn difference(then: Option<KeyValue>, now: Option<KeyValue>, lease: i64) -> Option<KeyChange> {
    let value = then.as_ref().map(|then| then.encoded().slice_ref(then.fields().value));
    let seen = now.as_ref().map(KeyValue::fields);
    if seen.is_some_and(|now| Some(now.value) == value.as_deref() && now.lease == lease) {
        return None;
    }
    let mod_revision = seen.map_or(0, |now| now.mod_revision);
    Some(KeyChange { key: then.or(now)?.key(), mod_revision, value, lease, is_skipped: false })
}

async fn is_gone(
    cluster: &RemoteCluster,
    lease: i64,
    known: &mut BTreeMap<i64, bool>,
) -> Result<bool, String> {
    if lease != 0 && !known.contains_key(&lease) {
        if known.len() == KNOWN_LEASES_MAX {
            known.clear();
        }
        known.insert(lease, cluster.granted_ttls(vec![lease]).await?.is_empty());
    }
    Ok(known.get(&lease) == Some(&true))
}
