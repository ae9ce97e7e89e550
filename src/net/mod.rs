//! Sockets, ports, dialling and DNS. Nothing here knows what a request means.
//!
//! A client's bytes pass these layers on their way to a service:
//!
//! ```text
//! sockets ─▶ tls ─▶ coalesce ─▶ http2, or hyper's HTTP/1 ─▶ port ─▶ the member's or proxy's handler
//! ```
//!
//! `port` strings them together, and charges what each connection holds to the budget in `memory`.
//! Every outgoing connection is opened by `dial`, and `client` makes a gRPC channel of one.

pub mod client;
pub mod dial;
pub mod http2;
pub mod memory;
pub mod port;
mod remote;
pub mod sockets;
pub mod srv;
pub mod tls;

mod coalesce;
