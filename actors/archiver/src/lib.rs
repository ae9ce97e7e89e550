//! The archiver owns the continuous backup: full backups on a schedule, and between them the log's
//! committed entries, in *segments*. Applying the entries to a full backup gives any later moment.
//!
//! ```text
//! URL/HISTORY/full/00000000000000000412-380-1790000000000.db.zst        index, revision, time
//!             log/00000000000000000413-977-901-1790000010000.log.zst    first and last index, revision, time
//! ```
//!
//! Only the leader writes. It reads the entries back from its log's files, so a request pays nothing, and
//! then records through the log how far it has come. Every member keeps its log from that point, so the
//! next leader goes on with no gap. A deposed leader may still write a segment, but only of committed
//! entries, so segments may overlap and never disagree.
//!
//! A *history* is one cluster's line of entries. Its name is random, and no restore carries it over.
//!
//! `catalog` reads the objects' names, `core` decides what is due, `jobs` does it, and `objects` has the
//! formats. With encryption a name has a suffix, which `copies` explains.

mod catalog;
mod copies;
mod core;
mod jobs;
mod location;
mod objects;
mod shell;

pub use crate::core::Config;
pub use catalog::{Catalog, FullObject, Goal, Moment, RestorePlan, SegmentObject};
pub use copies::ObjectCopy;
pub use jobs::{ArchivedState, StateView};
pub use location::{Archive, ArchiveUrl};
pub use objects::{decode_segment, read_full};
pub use shell::{Archiver, Inputs, Outputs};
