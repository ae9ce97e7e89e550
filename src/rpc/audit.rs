//! A call's line in the audit log.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::time::SystemTime;

use quorate_model::text::KeyDisplay;
use quorate_model::{ClientAddress, KeyRange};
use quorate_runtime::TraceContext;
use serde::{Serialize, Serializer};
use serde_json::Value;

use super::ended::Ended;
use super::methods::code_name;
use super::notes::Detail;

#[derive(Serialize)]
struct AuditLine<'a> {
    #[serde(serialize_with = "as_text")]
    time: humantime::Rfc3339Timestamp,
    user: String,
    #[serde(serialize_with = "as_text")]
    client: ClientAddress,
    method: &'a str,
    keys: Vec<AuditedKeys>,
    #[serde(skip_serializing_if = "Option::is_none")]
    unlisted_keys: Option<usize>,
    revision: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    count: Option<i64>,
    code: &'static str,
    #[serde(skip_serializing_if = "str::is_empty")]
    error: &'a str,
    trace_id: Option<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    details: BTreeMap<&'static str, Value>,
}

#[derive(Serialize)]
struct AuditedKeys {
    key: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    range_end: String,
}

fn as_text<S: Serializer>(value: &impl Display, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(value)
}

pub fn line(call: &Ended<'_>, trace: TraceContext, display: KeyDisplay) -> Vec<u8> {
    let notes = call.notes;
    let keys = |range: &KeyRange| AuditedKeys {
        key: display.of(range.start()),
        range_end: display.of(range.range_end()),
    };
    let details = notes.details.iter().flatten().filter_map(|(name, detail)| match detail {
        Detail::Number(number) => Some((*name, Value::from(*number))),
        Detail::Flag(flag) => Some((*name, Value::from(*flag))),
        Detail::Text(text) => Some((*name, Value::from(&**text))),
        // They are among the keys.
        Detail::Key(_) => None,
    });
    let line = AuditLine {
        time: humantime::format_rfc3339_micros(SystemTime::now()),
        user: notes.user_text().unwrap_or_default(),
        client: notes.client,
        method: &call.method.path,
        keys: notes.keys.iter().chain(&notes.other_keys).map(keys).collect(),
        unlisted_keys: Some(notes.unlisted_keys).filter(|count| *count > 0),
        revision: notes.revision,
        count: notes.count,
        code: code_name(call.code),
        error: call.error,
        trace_id: trace.trace_id().map(|id| id.to_string()),
        details: details.collect(),
    };
    let mut bytes = Vec::with_capacity(320);
    serde_json::to_writer(&mut bytes, &line).expect("its keys are strings");
    bytes.push(b'\n');
    bytes
}
