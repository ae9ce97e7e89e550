//! Adds up what the members say of their callers.

use std::collections::BTreeMap;
use std::time::Duration;

use quorate_proto::quoratepb::inspect_client::InspectClient;
use quorate_proto::quoratepb::{TopRequest, TopResponse};
use serde::{Deserialize, Serialize};

use super::members::{KnownMembers, ask_each};

/// A member that has only just started has too short a window for a rate.
const WINDOW_MS_MIN: u64 = 1000;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Dimension {
    User,
    Client,
    Method,
    Prefix,
}

#[derive(Clone, Copy, clap::ValueEnum, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Measure {
    Calls,
    Bytes,
    Time,
    Errors,
    Refusals,
    Watchers,
    Lag,
}

#[derive(Clone, Default, Serialize)]
pub struct ShownActivity {
    pub user: String,
    pub client: String,
    pub method: String,
    pub prefix: String,
    pub calls_per_second: f64,
    pub bytes_per_second: f64,
    /// The time that calls took, added up.
    pub time_ms_per_second: f64,
    pub errors_per_second: f64,
    /// Those of the errors that a limit, the quota or overload has caused.
    pub refusals_per_second: f64,
    pub watchers: u64,
    pub lag: u64,
}

impl ShownActivity {
    fn measure(&self, measure: Measure) -> f64 {
        match measure {
            Measure::Calls => self.calls_per_second,
            Measure::Bytes => self.bytes_per_second,
            Measure::Time => self.time_ms_per_second,
            Measure::Errors => self.errors_per_second,
            Measure::Refusals => self.refusals_per_second,
            Measure::Watchers => self.watchers as f64,
            Measure::Lag => self.lag as f64,
        }
    }
}

pub fn add_up(reports: Vec<TopResponse>, by: &[Dimension], sort: Measure) -> Vec<ShownActivity> {
    let mut sums = BTreeMap::<[String; 4], ShownActivity>::new();
    for TopResponse { window_ms, rows } in reports {
        let rate = |total: u64| total as f64 * 1000.0 / window_ms.max(WINDOW_MS_MIN) as f64;
        for row in rows {
            use Dimension::{Client, Method, Prefix, User};
            let names = [
                (User, row.user),
                (Client, row.client),
                (Method, row.method),
                (Prefix, row.prefix),
            ];
            let sum = sums
                .entry(names.map(|(of, name)| if by.contains(&of) { name } else { "*".into() }))
                .or_default();
            sum.calls_per_second += rate(row.calls);
            sum.bytes_per_second += rate(row.bytes);
            sum.time_ms_per_second += rate(row.time_us) / 1000.0;
            sum.errors_per_second += rate(row.errors);
            sum.refusals_per_second += rate(row.refusals);
            (sum.watchers, sum.lag) = (sum.watchers + row.watchers, sum.lag.max(row.lag));
        }
    }
    let named = |([user, client, method, prefix], sum): ([String; 4], _)| ShownActivity {
        user,
        client,
        method,
        prefix,
        ..sum
    };
    let mut rows = Vec::from_iter(sums.into_iter().map(named));
    rows.sort_by(|a, b| b.measure(sort).total_cmp(&a.measure(sort)));
    rows
}

/// The reports, and why the other members gave none.
pub async fn ask_all(members: &KnownMembers, timeout: Duration) -> (Vec<TopResponse>, Vec<String>) {
    let (reports, failures) = ask_each(members, async |channel| {
        let mut client = InspectClient::new(channel).max_decoding_message_size(usize::MAX);
        let answer = tokio::time::timeout(timeout, client.top(TopRequest {})).await;
        answer.unwrap_or_else(|_| Err(tonic::Status::deadline_exceeded("no answer in time")))
    })
    .await;
    (reports.into_iter().map(|(_, report)| report).collect(), failures)
}
