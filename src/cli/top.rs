//! `quorate top`.

use std::process::ExitCode;
use std::time::Duration;

use futures_util::FutureExt;
use quorate_proto::quoratepb::TopResponse;

use super::CommandResult;
use super::connection::ConnectionFlags;
use super::output::{self, Format, TableRow};
use crate::client::activity::{Dimension, Measure, ShownActivity, add_up, ask_all};
use crate::client::members::{self, KnownMembers, connect_to_all};
use crate::net::client::GrpcConnector;

const REFRESH_INTERVAL: Duration = Duration::from_secs(1);
/// For every frame but the first.
const ANSWER_TIMEOUT: Duration = Duration::from_millis(500);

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

/// Connects anew if a token may have run out, or if a member has come or gone.
async fn check_members(
    connector: &GrpcConnector,
    endpoints: &[String],
    known: KnownMembers,
    has_failures: bool,
) -> KnownMembers {
    if !has_failures
        && let Some(connection) = known.iter().find_map(|(_, connection)| connection.as_ref().ok())
        && members::listed_by(&connection.channel)
            .await
            .is_ok_and(|listed| listed.iter().eq(known.iter().map(|(member, _)| member)))
    {
        return known;
    }
    let advertised = known.iter().flat_map(|(member, _)| member.client_ur_ls.clone());
    let endpoints = Vec::from_iter(endpoints.iter().cloned().chain(advertised));
    connect_to_all(connector, &endpoints).await.unwrap_or(known)
}

/// As much as the terminal has room for.
fn draw(screen: &::console::Term, heading: Vec<String>, rows: Vec<ShownActivity>) -> ExitCode {
    let (height, width) = screen.size();
    let table = output::columns(rows.into_iter().take(height.into()));
    let lines = heading.iter().map(String::as_str).chain([""]).chain(table.lines());
    let lines = lines.take(usize::from(height).saturating_sub(1));
    let text =
        String::from_iter(lines.map(|line| ::console::truncate_str(line, width.into(), "") + "\n"));
    screen.clear_screen().map_or(ExitCode::FAILURE, |()| output::print(&text))
}

impl TopFlags {
    pub fn run(self, format: Format) -> CommandResult {
        let Self { once, by, sort, connection } = self;
        let screen = Some(::console::Term::stdout())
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
                return Err(members::summary_of(&answers.1));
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
