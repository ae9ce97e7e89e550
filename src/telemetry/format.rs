//! One event as one line, in the formats of etcd's logger. No field can break out of its line.

use std::fmt::{self, Write};
use std::time::SystemTime;

use serde_json::Value;
use tracing::Event;
use tracing::field::{Field, Visit};

use crate::config::LogFormat;

pub fn line(event: &Event<'_>, format: LogFormat) -> String {
    let mut fields = Fields::default();
    event.record(&mut fields);
    let (about, Fields { message, rest }) = (event.metadata(), fields);
    let level = about.level().as_str().to_lowercase();
    let time = humantime::format_rfc3339_micros(SystemTime::now());
    let caller = format!("{}:{}", about.target(), about.line().unwrap_or_default());
    match format {
        LogFormat::Json => {
            let message = Value::from(message);
            format!(
                "{{\"level\":\"{level}\",\"ts\":\"{time}\",\"caller\":\"{caller}\",\"msg\":{message}{rest}}}\n"
            )
        }
        LogFormat::Console => {
            let rest =
                rest.strip_prefix(',').map(|rest| format!("\t{{{rest}}}")).unwrap_or_default();
            format!("{time}\t{level}\t{caller}\t{}{rest}\n", crate::printable(&message))
        }
    }
}

#[derive(Default)]
struct Fields {
    message: String,
    /// JSON members, each after a comma.
    rest: String,
}

impl Fields {
    fn add(&mut self, field: &Field, value: impl Into<Value>) {
        // Writing to a string cannot fail.
        let _ = write!(self.rest, ",{}:{}", Value::from(field.name()), value.into());
    }
}

impl Visit for Fields {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        if field.name() == "message" { self.message = value.into() } else { self.add(field, value) }
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.add(field, value);
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.add(field, value);
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.add(field, value);
    }
}
