//! `quorate top`.

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use quorate_proto::etcdserverpb::Member;
use quorate_proto::quoratepb::inspect_client::InspectClient;
use quorate_proto::quoratepb::{TopRequest, TopResponse};
use serde::Serialize;

use super::CommandResult;
use super::connection::ConnectionFlags;
use super::members::{self, Connections, connect_to_all, own_call_failure};
use super::output::{self, Format, TableRow};
use crate::net::client::{GrpcChannel, GrpcConnector};

const REFRESH_INTERVAL: Duration = Duration::from_secs(1);
/// For every frame but the first.
const ANSWER_TIMEOUT: Duration = Duration::from_millis(500);
/// A member that has only just started has too short a window for a rate.
const WINDOW_MS_MIN: u64 = 1000;

#[derive(clap::Args)]
pub struct TopFlags {
    /// Prints the view once, and ends
    #[arg(long)]
    once: bool,
    /// What to tell apart. The rest is added up
    #[arg(long, value_delimiter = ',', default_value = "user,client,method,prefix")]
    by: Vec<Dimension>,
    /// What puts a row at the top
    #[arg(long, default_value = "time")]
    sort: Measure,
    #[command(flatten)]
    connection: ConnectionFlags,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Dimension {
    User,
    Client,
    Method,
    Prefix,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Measure {
    Calls,
    Bytes,
    Time,
    Errors,
    Refusals,
    Watchers,
    Lag,
}

#[derive(Clone, Default, Serialize)]
struct ShownActivity {
    user: String,
    client: String,
    method: String,
    prefix: String,
    calls_per_second: f64,
    bytes_per_second: f64,
    /// The time that calls took, added up.
    time_ms_per_second: f64,
    errors_per_second: f64,
    /// Those of the errors that a limit, the quota or overload has caused.
    refusals_per_second: f64,
    watchers: u64,
    lag: u64,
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

impl TableRow for ShownActivity {
    const HEADINGS: &[&str] = &[
        "USER",
        "CLIENT",
        "METHOD",
        "CALLS/S",
        "BYTES/S",
        "MS/S",
        "ERR/S",
        "REFUSED/S",
        "WATCH",
        "LAG",
        "PREFIX",
    ];

    fn cells(&self) -> Vec<String> {
        let [user, client, method, prefix] = [&self.user, &self.client, &self.method, &self.prefix]
            .map(|name| crate::printable(name));
        let [calls, time, errors, refusals] = [
            self.calls_per_second,
            self.time_ms_per_second,
            self.errors_per_second,
            self.refusals_per_second,
        ]
        .map(|rate| format!("{rate:.1}"));
        let [watchers, lag] = [self.watchers, self.lag].map(|count| count.to_string());
        let bytes = output::size(self.bytes_per_second as u64);
        vec![user, client, method, calls, bytes, time, errors, refusals, watchers, lag, prefix]
    }
}

fn add_up(reports: Vec<TopResponse>, by: &[Dimension], sort: Measure) -> Vec<ShownActivity> {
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

type KnownMembers = (Vec<Member>, Connections);

/// The reports, and why the other members gave none.
async fn ask_all(
    (members, connections): &KnownMembers,
    timeout: Duration,
) -> (Vec<TopResponse>, Vec<String>) {
    let ask = async |connection: &Result<GrpcChannel, String>| {
        let mut client =
            InspectClient::new(connection.clone()?).max_decoding_message_size(usize::MAX);
        let answer = tokio::time::timeout(timeout, client.top(TopRequest {})).await;
        answer.or(Err("no answer in time"))?.map_err(|status| own_call_failure(&status))
    };
    let (mut reports, mut failures) = (Vec::new(), Vec::new());
    for (member, answer) in members.iter().zip(join_all(connections.iter().map(ask)).await) {
        match answer {
            Ok(report) => reports.push(report.into_inner()),
            Err(cause) => {
                failures.push(crate::printable(&format!("{}: {cause}", members::name(member))))
            }
        }
    }
    (reports, failures)
}

/// Connects anew if a token may have run out, or if a member has come or gone.
async fn check_members(
    connector: &GrpcConnector,
    endpoints: &[String],
    known: KnownMembers,
    has_failures: bool,
) -> KnownMembers {
    if !has_failures
        && let Some(connection) = known.1.iter().flatten().next()
        && members::listed_by(connection).await.is_ok_and(|listed| listed == known.0)
    {
        return known;
    }
    let advertised = known.0.iter().flat_map(|member| member.client_ur_ls.clone());
    let endpoints = Vec::from_iter(endpoints.iter().cloned().chain(advertised));
    connect_to_all(connector, &endpoints).await.unwrap_or(known)
}

/// As much as the terminal has room for.
fn draw(screen: &console::Term, heading: Vec<String>, rows: Vec<ShownActivity>) -> ExitCode {
    let (height, width) = screen.size();
    let table = output::columns(rows.into_iter().take(height.into()));
    let lines = heading.iter().map(String::as_str).chain([""]).chain(table.lines());
    let lines = lines.take(usize::from(height).saturating_sub(1));
    let text =
        String::from_iter(lines.map(|line| console::truncate_str(line, width.into(), "") + "\n"));
    screen.clear_screen().map_or(ExitCode::FAILURE, |()| output::print(&text))
}

impl TopFlags {
    pub fn run(self, format: Format) -> CommandResult {
        let Self { once, by, sort, connection } = self;
        let screen = Some(console::Term::stdout())
            .filter(|out| out.is_term() && !once && format != Format::Json);
        let show = |(reports, failures): (Vec<TopResponse>, Vec<String>)| {
            let all = reports.len() + failures.len();
            let heading =
                format!("{} of {all} members, over the last 5 to 10 seconds", reports.len());
            let rows = add_up(reports, &by, sort);
            let Some(screen) = &screen else {
                failures.iter().for_each(|cause| eprintln!("Warning: left out {cause}"));
                return output::print_rows(rows, format);
            };
            draw(screen, [vec![heading], failures].concat(), rows)
        };
        Ok(connection.run(async |connector, endpoints| {
            let mut cluster = connect_to_all(connector, endpoints).await?;
            let (mut answers, mut checking) = (ask_all(&cluster, Duration::MAX).await, None);
            if answers.0.is_empty() {
                return Err(answers.1.join("; "));
            }
            loop {
                let (has_failures, printed) = (!answers.1.is_empty(), show(answers));
                if once || printed != ExitCode::SUCCESS {
                    return Ok(printed);
                }
                // A member that hangs makes the check slow, so it goes on across several frames.
                let next_frame = tokio::time::Instant::now() + REFRESH_INTERVAL;
                let check = checking.get_or_insert_with(|| {
                    check_members(connector, endpoints, cluster.clone(), has_failures).boxed_local()
                });
                if let Ok(checked) = tokio::time::timeout_at(next_frame, check).await {
                    (cluster, checking) = (checked, None);
                }
                tokio::time::sleep_until(next_frame).await;
                answers = ask_all(&cluster, ANSWER_TIMEOUT).await;
            }
        })?)
    }
}
