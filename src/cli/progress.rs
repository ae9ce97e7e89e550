//! A bar on the terminal for long work, and a way to cancel that work that lets it clean up.

use std::io;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

/// It shows nothing unless standard error is a terminal.
pub fn bar(doing: &'static str, bytes: u64) -> ProgressBar {
    styled("{msg} {wide_bar} {bytes}/{total_bytes} {eta}", doing, bytes)
}

/// A bar for things other than bytes.
pub fn counter(doing: &'static str, count: u64) -> ProgressBar {
    styled("{msg} {wide_bar} {pos}/{len} {eta}", doing, count)
}

fn styled(template: &str, doing: &'static str, length: u64) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the template is valid");
    ProgressBar::new(length)
        .with_style(style)
        .with_message(doing)
        .with_finish(ProgressFinish::AndClear)
}

/// Once one listens, SIGINT and SIGTERM fail the work instead of ending the process.
#[derive(Default)]
pub struct Interruption(CancellationToken);

impl Interruption {
    pub fn listen() -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
        let (mut interrupt, mut terminate) = {
            let _context = runtime.enter();
            (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?)
        };
        let received = CancellationToken::new();
        let noted = received.clone();
        std::thread::Builder::new().spawn(move || {
            runtime.block_on(async {
                tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
            });
            noted.cancel();
        })?;
        Ok(Self(received))
    }

    pub fn stage(&self, doing: &'static str, bytes: u64) -> impl Fn(u64) -> io::Result<()> {
        let bar = bar(doing, bytes);
        move |done| {
            bar.inc(done);
            self.check()
        }
    }

    pub fn check(&self) -> io::Result<()> {
        if self.0.is_cancelled() { Err(interrupted()) } else { Ok(()) }
    }

    pub async fn wait(&self) -> io::Error {
        self.0.cancelled().await;
        interrupted()
    }
}

fn interrupted() -> io::Error {
    io::Error::other("interrupted")
}
