//! What actors run on: threads, mailboxes, replies, faults, clocks, metrics, spans, fair queues, and
//! the encryption of their files. It knows nothing of the store or of consensus.
//!
//! An actor lives on a [`thread::Thread`]. Others hold an [`Inbox`] for each kind of message that
//! they may send it, which times every message's wait in the mailbox. A request carries a [`Reply`],
//! and the sender either awaits the other end or, if it is an actor, gets the answer as a message.
//!
//! ```text
//! API task ── BatchSender ──▶ Inbox ──▶ mailbox ──▶ actor (holds a Lifeline)
//!     ▲                                               │        │ dropped by a panic
//!     └──────── Pending ◀──────── Reply ◀─────────────┘        ▼
//!                                                             Halt: the member stops
//! ```
//!
//! Mailboxes have no capacity. What bounds each is a permit or a window that travels with its messages.

pub mod encryption;
pub mod fairness;
pub mod thread;

mod batch_sender;
pub mod checksum;
mod clock;
mod fault;
mod inbox;
mod metrics;
mod reply;
mod timeline;
mod trace;
mod trace_states;

pub use batch_sender::BatchSender;
pub use clock::{Clock, Time};
pub use fault::{Fault, Halt, Lifeline};
pub use inbox::{ActorAddress, ActorMessage, Batch, Inbox, MailboxMetrics, Timed};
pub use metrics::{GaugeGuard, Metrics};
pub use reply::{Pending, Reply, ReplyTo, Unanswered};
pub use timeline::{Breakdown, Stage, Stopwatch, Timeline};
pub use trace::{Span, TraceContext, in_current_span};
