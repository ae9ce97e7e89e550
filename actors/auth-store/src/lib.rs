//! The auth store owns users, roles, logins and tokens.
//!
//! It receives committed auth entries from the applier, one at a time, and answers with the records
//! that the MVCC store is to commit. It publishes an immutable permission table, so no check ever
//! waits for it:
//!
//! ```text
//! applier ── UserGrantRole ──▶ auth store ── a new table ──▶ the API, the lessor, the coordinator
//!    ◀──── the user's record ──────┘
//! ```
//!
//! What is slow or differs between members happens before any proposal, in the [`Authenticator`]:
//! hashing and comparing passwords, and issuing and verifying tokens.

mod authenticator;
mod copied;
mod core;
mod es512;
mod jwt;
mod passwords;
mod records;
mod shell;
mod tokens;

#[cfg(test)]
mod tests;

pub use crate::core::Core;
pub use authenticator::{Authenticator, Issued, TokenSecret};
pub use jwt::{Jwt, JwtKeys};
pub use passwords::Passwords;
pub use records::{dump, load};
pub use shell::{AuthStore, Outputs};
pub use tokens::Tokens;
