//! A call that has ended, as every observer sees it.

use quorate_runtime::Breakdown;
use tonic::Code;

use super::methods::Method;
use super::notes::Notes;

pub struct Ended<'a> {
    pub method: &'a Method,
    pub notes: &'a Notes,
    pub code: Code,
    /// Empty unless it failed.
    pub error: &'a str,
    pub spent: Breakdown,
    pub response_bytes: u64,
}

impl Ended<'_> {
    /// A stream ends by being cancelled, and a client that gives up is at no fault.
    pub fn has_failed(&self) -> bool {
        !matches!(self.code, Code::Ok | Code::Cancelled)
    }

    /// By OpenTelemetry's conventions, the other codes are the client's doing.
    pub fn is_server_error(&self) -> bool {
        use Code::{DataLoss, DeadlineExceeded, Internal, Unavailable, Unimplemented, Unknown};
        matches!(
            self.code,
            Unknown | DeadlineExceeded | Unimplemented | Internal | Unavailable | DataLoss
        )
    }

    pub fn is_slower_than(&self, threshold: std::time::Duration) -> bool {
        !self.method.may_last() && self.spent.total() > threshold
    }
}
