//! `quorate limit`.

mod advice;
mod flags;
mod list;

use std::time::Duration;

use quorate_proto::quoratepb::limits_client::LimitsClient;
use quorate_proto::quoratepb::{Limit, ListLimitsRequest, RemoveLimitRequest};
use tonic::{Code, Status};

use super::CommandResult;
use super::connection::ConnectionFlags;
use super::output::{self, Format};
use crate::client::members::call_any;
use flags::{MaximaFlags, TargetFlags};

const COUNT_POLL_INTERVAL: Duration = Duration::from_millis(100);
/// After so many polls it says what it is waiting for.
const QUIET_POLLS: u32 = 10;

#[derive(clap::Subcommand)]
pub enum LimitCommand {
    /// Makes a limit, or changes those of its maxima that are given
    Set(Box<SetLimitFlags>),
    /// Shows each limit with its use
    List(Box<ConnectionFlags>),
    /// Ends a limit. To lift just one of its maxima, set that to `none`
    Remove(Box<RemoveLimitFlags>),
}

#[derive(clap::Args)]
pub struct SetLimitFlags {
    #[command(flatten)]
    target: TargetFlags,
    /// Counts and logs what passes the limit, and refuses nothing. Set it again without this to enforce it
    #[arg(long)]
    warn_only: bool,
    #[command(flatten)]
    maxima: MaximaFlags,
    #[command(flatten)]
    connection: ConnectionFlags,
}

#[derive(clap::Args)]
pub struct RemoveLimitFlags {
    #[command(flatten)]
    target: TargetFlags,
    #[command(flatten)]
    connection: ConnectionFlags,
}

impl LimitCommand {
    pub fn run(self, format: Format) -> CommandResult {
        match self {
            Self::Set(set) => set.run(format),
            Self::List(connection) => {
                Ok(list::print(connection.run(list::from_all_members)?, format))
            }
            Self::Remove(remove) => remove.run(),
        }
    }
}

impl SetLimitFlags {
    /// It ends once the limit holds, and shows it.
    fn run(self, format: Format) -> CommandResult {
        let (kind, name) = self.target.read()?;
        let limit =
            Limit { kind: kind.into(), name, warn_only: self.warn_only, ..Limit::default() };
        let request = self.maxima.request(limit.clone())?;
        let set = async |connection| {
            let mut client = LimitsClient::new(connection).max_decoding_message_size(usize::MAX);
            let before = client.list_limits(ListLimitsRequest {}).await?.into_inner().limits;
            let warning =
                advice::on_setting(&request, &before).map_err(Status::invalid_argument)?;
            client.set_limit(request.clone()).await?;
            warning.inspect(|warning| eprintln!("Warning: {warning}"));
            for polls in 0.. {
                let mut list = client.list_limits(ListLimitsRequest {}).await?.into_inner();
                let is_own = |other: &Limit| (other.kind, &other.name) == (limit.kind, &limit.name);
                list.limits.retain(|listed| listed.limit.as_ref().is_some_and(is_own));
                if !list.limits.iter().any(|own| own.is_counting) {
                    return Ok(list);
                }
                if polls == QUIET_POLLS {
                    eprintln!(
                        "The limit is set, and holds once the keys under its prefix have been counted."
                    );
                }
                tokio::time::sleep(COUNT_POLL_INTERVAL).await;
            }
            Err(Status::deadline_exceeded("the keys are still being counted"))
        };
        let list = self
            .connection
            .run(async |connector, endpoints| call_any(connector, endpoints, set).await)?;
        Ok(list::print(list, format))
    }
}

impl RemoveLimitFlags {
    fn run(self) -> CommandResult {
        let (kind, name) = self.target.read()?;
        let request = RemoveLimitRequest { kind: kind.into(), name };
        let remove = async |connection| {
            let mut client = LimitsClient::new(connection).max_decoding_message_size(usize::MAX);
            match client.remove_limit(request.clone()).await {
                Err(status) if status.code() == Code::NotFound => {
                    let listed =
                        client.list_limits(ListLimitsRequest {}).await?.into_inner().limits;
                    Err(Status::not_found(advice::on_missing(kind, &request.name, &listed)))
                }
                answer => answer,
            }
        };
        self.connection
            .run(async |connector, endpoints| call_any(connector, endpoints, remove).await)?;
        Ok(output::print("Removed the limit.\n"))
    }
}
