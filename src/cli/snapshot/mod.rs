//! `quorate snapshot save`, `restore` and `status`.
//!
//! `save` has `download` fetch a backup into a `destination`. `restore` learns from `member` whose
//! data directory it is to make.

mod destination;
mod download;
mod member;
mod restore;
mod save;
mod status;

pub use restore::Restore;
pub use save::Save;
pub use status::status;
