//! What every gRPC call passes, on a member and on a proxy.
//!
//! Each of the two has a short middleware of its own, which strings these parts together:
//!
//! ```text
//! request ─▶ Methods::begin ─▶ Call::begin ─▶ request_body::serve ─▶ service
//!            finds the method  opens the span  counts and charges       │
//!                                              incoming messages        ▼
//! response ◀──────────────────────────────────────────────────── Call::follow
//!            counts outgoing messages; at the last frame tells the Observers
//! ```

pub mod keep_alives;
pub mod pages;
pub mod request_body;
pub mod watch_wire;

mod activity;
mod audit;
mod call;
mod deadlines;
mod ended;
mod limit_reports;
mod message_counter;
mod methods;
mod notes;
mod observers;
mod policy;
mod rates;
mod recent;
mod response_budget;
mod service;
mod span_attributes;
mod watch_charges;

pub use call::{Call, is_unavailable};
pub use deadlines::Deadlines;
pub use ended::Ended;
pub use limit_reports::LimitReports;
pub use methods::{Method, Methods, code_name};
pub use notes::{CallNotes, Notes};
pub use observers::Observers;
pub use rates::RateMeter;
pub use response_budget::{ResponseBudget, ResponsePermit, STALL_MAX};
pub use service::{Answer, Service, named, reflection};
pub use watch_charges::{EventsCharge, SharedCharges};

/// In this header a proxy numbers its clients' connections, so that a member can tell them apart.
pub const PROXIED_CONNECTION: &str = "quorate-connection";
