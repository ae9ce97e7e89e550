//! HTTP/2 for the ports, and for the proxy's connection to a member.
//!
//! h2 closes a connection that holds too many small unread frames, such as a burst of keep-alives,
//! and hyper cannot turn that off. So h2 is used directly, with that check off, and the memory of
//! those frames is bounded here instead:
//!
//! ```text
//!           the connection's task                 each stream's task
//! socket ─▶ input ─▶ authority ─▶ h2 ─────▶ incoming_body ─▶ the call
//! socket ◀─────────────────────── h2 ◀───── outgoing_body ◀─ its response
//! ```
//!
//! Say that a client sends 50,000 frames of one byte to a call that is not reading. `input` ends the
//! connection's poll after about 2,048 of them. The stream's task then runs, and `incoming_body`
//! copies them out of h2 into pieces of up to 16 KiB. So they take some 50 KB, and not 256 bytes
//! each. The stream's window reopens only as the call reads, which stops the client at 1 MiB.
//!
//! `server` and `client` set a connection up and spawn its streams' tasks. `authority`, with `hpack`,
//! drops an `:authority` that h2 would refuse, and `pings` finds out that the other end is gone. `turns` keeps
//! one connection from holding up its thread.

mod authority;
mod client;
mod hpack;
mod incoming_body;
mod input;
mod outgoing_body;
mod pings;
mod server;
mod turns;

pub use client::Http2Client;
pub use input::ConnectionInput;
pub use pings::PingSettings;
pub use server::Http2Server;

pub const HEADER_BYTES_MAX: u32 = 64 << 10;
/// More than the memory for all clients, so that streams which are not read never stop another.
const CONNECTION_WINDOW_BYTES: u32 = i32::MAX as u32;
/// What a stream holds while the other end does not read.
const SEND_BUFFER_BYTES: usize = 128 << 10;

/// Whether a request is a gRPC call. Any other asks for a page.
pub fn is_grpc<B>(request: &http::Request<B>) -> bool {
    let content_type = request.headers().get(http::header::CONTENT_TYPE);
    request.version() == http::Version::HTTP_2
        && content_type.is_some_and(|found| found.as_bytes().starts_with(b"application/grpc"))
}
