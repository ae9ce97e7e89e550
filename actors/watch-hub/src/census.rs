//! Counts the watchers by user, client and prefix, for `quorate top`.

use std::collections::BTreeMap;

use quorate_messages::watch::StreamId;
use quorate_model::ClientAddress;
use quorate_model::text::{activity_prefix, escape};
use quorate_proto::quoratepb::ActivityRow;

use crate::Core;

/// Past this many rows, a watcher that would need another goes into a row for all the rest.
const ROWS_MAX: usize = 1024;

pub fn count(core: &Core, client_of: impl Fn(StreamId) -> ClientAddress) -> Vec<ActivityRow> {
    let mut rows = BTreeMap::<_, (u64, u64)>::new();
    for (stream, watcher, lag) in core.watchers() {
        let client = client_of(stream).without_port();
        let own = Some((watcher.caller.name(), client, activity_prefix(&watcher.range)));
        let has_room = rows.len() < ROWS_MAX || rows.contains_key(&own);
        let (count, lag_max) = rows.entry(own.filter(|_| has_room)).or_default();
        (*count, *lag_max) = (*count + 1, lag.max(*lag_max));
    }
    let row = |(names, (watchers, lag)): (Option<(&str, ClientAddress, &[u8])>, _)| {
        let [user, client, prefix] = names
            .map_or(["*"; 3].map(String::from), |(user, client, prefix)| {
                [escape(user.as_bytes()), client.to_string(), escape(prefix)]
            });
        let method = "Watch".into();
        ActivityRow { user, client, method, prefix, watchers, lag, ..Default::default() }
    };
    rows.into_iter().map(row).collect()
}
