//! The auth store owns users, roles and simple tokens.
//!
//! It receives committed auth entries from the applier, one at a time, and answers with the records
//! that the MVCC store is to commit. It publishes an immutable permission table, so no check ever
//! waits for it. Passwords are hashed and compared before any proposal, by [`Passwords`]' workers.

mod core;
mod passwords;
mod records;
mod shell;
mod tokens;

#[cfg(test)]
mod tests;

pub use crate::core::Core;
pub use passwords::Passwords;
pub use records::{dump, load};
pub use shell::{AuthStore, Outputs};
pub use tokens::Tokens;
