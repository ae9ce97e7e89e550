//! What a call's span says of it.

use quorate_model::ClientAddress;
use quorate_model::text::KeyDisplay;
use quorate_runtime::Span;
use tonic::Code;

use super::ended::Ended;
use super::notes::Detail;

pub fn set(span: &mut Span, call: &Ended<'_>, keys: KeyDisplay) {
    let (method, notes) = (&call.method.descriptor, call.notes);
    // OpenTelemetry's earlier conventions and its current ones. Where they collide, the earlier hold.
    span.set("rpc.system", || "grpc");
    span.set("rpc.service", || method.parent_service().full_name().to_owned());
    span.set("rpc.method", || method.name().to_owned());
    span.set("rpc.grpc.status_code", || call.code as i64);
    span.set("rpc.system.name", || "grpc");
    span.set("rpc.response.status_code", || status_name(call.code));
    if call.has_failed() {
        span.set("error.type", || status_name(call.code));
        span.fail(call.error);
    }

    if let ClientAddress::Tcp(ip, port) = notes.client {
        for (address, port_name) in
            [("client.address", "client.port"), ("network.peer.address", "network.peer.port")]
        {
            span.set(address, || ip.to_string());
            span.set(port_name, || i64::from(port));
        }
    } else {
        span.set("client.address", || notes.client.to_string());
    }
    if let Some(user) = notes.user_text() {
        span.set("user.name", || user);
    }
    span.set("request_bytes", || notes.request_bytes as i64);
    span.set("response_bytes", || call.response_bytes as i64);
    for (name, number) in [("revision", notes.revision), ("response_count", notes.count)] {
        number.into_iter().for_each(|number| span.set(name, || number));
    }
    for (name, detail) in notes.details.iter().flatten() {
        match detail {
            Detail::Number(number) => span.set(name, || *number),
            Detail::Flag(flag) => span.set(name, || *flag),
            Detail::Text(text) => span.set(name, || text.clone()),
            Detail::Key(key) => span.set(name, || keys.of(key)),
        }
    }
}

/// As gRPC's specification spells it: `DEADLINE_EXCEEDED`.
fn status_name(code: Code) -> String {
    let name = format!("{code:?}");
    let letters = name.char_indices().flat_map(|(place, letter)| {
        (place > 0 && letter.is_uppercase()).then_some('_').into_iter().chain(letter.to_uppercase())
    });
    letters.collect()
}
