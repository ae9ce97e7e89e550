//! The checks of a running cluster.
//!
//! `survey` collects each member's status, hash and metrics, and `findings` turns those into verdicts
//! with advice. The second does no I/O, so its tests need no cluster.

pub mod findings;
pub mod metrics_page;
pub mod survey;
