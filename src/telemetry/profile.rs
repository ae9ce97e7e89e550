//! A CPU profile of this process, in the format that `go tool pprof` opens.

use std::collections::HashMap;
use std::io::{self, Write};
use std::time::Duration;

use flate2::write::GzEncoder;
use prost::Message;

const SAMPLES_PER_S: i32 = 100;
const PERIOD_NS: i64 = 1_000_000_000 / SAMPLES_PER_S as i64;
/// Unwinding from a signal that struck within these can deadlock.
const NOT_SAMPLED: [&str; 4] = ["libc", "libgcc", "pthread", "vdso"];

/// Samples for `duration`. Dropping the future stops that. There is one profiler to a process.
pub async fn take(duration: Duration) -> io::Result<Vec<u8>> {
    let profiler = pprof::ProfilerGuardBuilder::default().frequency(SAMPLES_PER_S);
    let profiler = profiler.blocklist(&NOT_SAMPLED);
    // Starting and reporting both read the program's symbols, which takes a while.
    let sampling = tokio::task::spawn_blocking(|| profiler.build()).await?;
    let sampling = sampling.map_err(|error| match error {
        pprof::Error::Running => io::ErrorKind::ResourceBusy.into(),
        error => io::Error::other(error),
    })?;
    tokio::time::sleep(duration).await;
    tokio::task::spawn_blocking(move || {
        let report = sampling.report().build().map_err(io::Error::other)?;
        drop(sampling);
        let mut packer = GzEncoder::new(Vec::new(), flate2::Compression::fast());
        packer.write_all(&Builder::default().profile_of(&report, duration).encode_to_vec())?;
        packer.finish()
    })
    .await?
}

#[derive(Default)]
struct Builder {
    profile: Profile,
    strings: HashMap<String, i64>,
    /// By function name. Each function has one location, with the same id.
    locations: HashMap<i64, u64>,
}

impl Builder {
    fn profile_of(mut self, report: &pprof::Report, duration: Duration) -> Profile {
        self.string("");
        let mut value = |kind, unit| ValueType { kind: self.string(kind), unit: self.string(unit) };
        let (count, cpu) = (value("samples", "count"), value("cpu", "nanoseconds"));
        for (stack, samples) in &report.data {
            let locations = stack.frames.iter().flatten().map(|call| self.location(call)).collect();
            let thread =
                Label { key: self.string("thread"), text: self.string(&stack.thread_name) };
            let values = vec![*samples as i64, *samples as i64 * PERIOD_NS];
            self.profile.samples.push(Sample { locations, values, labels: vec![thread] });
        }
        Profile {
            value_types: vec![count, cpu],
            duration_ns: duration.as_nanos() as i64,
            period_type: Some(cpu),
            period: PERIOD_NS,
            ..self.profile
        }
    }

    fn string(&mut self, text: &str) -> i64 {
        *self.strings.entry(text.to_owned()).or_insert_with(|| {
            self.profile.strings.push(text.to_owned());
            self.profile.strings.len() as i64 - 1
        })
    }

    fn location(&mut self, call: &pprof::Symbol) -> u64 {
        let (name, file) = (self.string(&call.name()), self.string(&call.filename()));
        *self.locations.entry(name).or_insert_with(|| {
            let id = self.profile.functions.len() as u64 + 1;
            self.profile.functions.push(Function { id, name, file });
            self.profile.locations.push(Location { id, lines: vec![Line { function: id }] });
            id
        })
    }
}

/// Text is given by its place in `strings`, whose first is empty.
#[derive(Message)]
struct Profile {
    #[prost(message, repeated, tag = "1")]
    value_types: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<Sample>,
    #[prost(message, repeated, tag = "4")]
    locations: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    functions: Vec<Function>,
    #[prost(string, repeated, tag = "6")]
    strings: Vec<String>,
    #[prost(int64, tag = "10")]
    duration_ns: i64,
    #[prost(message, optional, tag = "11")]
    period_type: Option<ValueType>,
    #[prost(int64, tag = "12")]
    period: i64,
}

#[derive(Clone, Copy, Message)]
struct ValueType {
    #[prost(int64, tag = "1")]
    kind: i64,
    #[prost(int64, tag = "2")]
    unit: i64,
}

#[derive(Message)]
struct Sample {
    /// The innermost first.
    #[prost(uint64, repeated, tag = "1")]
    locations: Vec<u64>,
    #[prost(int64, repeated, tag = "2")]
    values: Vec<i64>,
    #[prost(message, repeated, tag = "3")]
    labels: Vec<Label>,
}

#[derive(Message)]
struct Label {
    #[prost(int64, tag = "1")]
    key: i64,
    #[prost(int64, tag = "2")]
    text: i64,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(message, repeated, tag = "4")]
    lines: Vec<Line>,
}

#[derive(Message)]
struct Line {
    #[prost(uint64, tag = "1")]
    function: u64,
}

#[derive(Message)]
struct Function {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(int64, tag = "2")]
    name: i64,
    #[prost(int64, tag = "4")]
    file: i64,
}
