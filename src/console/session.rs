//! A connection to each member, kept for as long as the console runs.
//!
//! A connection is never given up for being down: it dials again by itself, and its token is the only way in
//! while there is no quorum to log in with.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;
use quorate_model::Error;
use quorate_proto::etcdserverpb::maintenance_client::MaintenanceClient;
use quorate_proto::etcdserverpb::{self as pb, StatusResponse};
use tonic::{Code, Status};

use crate::client::members::{self, IS_A_PROXY, KnownMembers, MemberChannel};
use crate::net::client::{GrpcChannel, GrpcConnector, cause};

const DISCOVERY_INTERVAL: Duration = Duration::from_secs(2);
const REFUSED: &str = "The cluster refuses the console's credentials. Start the console again, with a --user or a --cert that it accepts.";
const STATUS_TIMEOUT: Duration = Duration::from_millis(1500);

#[derive(Clone)]
struct MemberLink {
    connection: MemberChannel,
    /// The latest.
    status: Result<StatusResponse, String>,
}

pub struct ClusterSession {
    pub connector: GrpcConnector,
    given: Vec<String>,
    /// Of the first member that answered. No other cluster is ever shown or changed.
    cluster_id: Cell<Option<u64>>,
    listed: RefCell<Vec<pb::Member>>,
    links: RefCell<BTreeMap<u64, MemberLink>>,
    /// By endpoint: whose it is, or why that is unknown.
    tried: RefCell<BTreeMap<String, Result<u64, String>>>,
}

impl ClusterSession {
    pub async fn open(connector: GrpcConnector, endpoints: &[String]) -> Result<Self, String> {
        let (cluster_id, listed, links, tried) = Default::default();
        let session =
            Self { connector, given: endpoints.to_vec(), cluster_id, listed, links, tried };
        session.connect_to_missing().await;
        if session.links.borrow().is_empty() {
            let causes = Vec::from_iter(session.tried.take().into_values().filter_map(Result::err))
                .join("; ");
            let lacks_user = causes.contains(&Error::UserEmpty.to_string());
            return Err(if lacks_user {
                format!("{causes}; authentication is on, so give --user")
            } else {
                causes
            });
        }
        session.list_members().await?;
        session.connect_to_missing().await;
        Ok(session)
    }

    pub async fn keep_connected<T>(&self) -> T {
        loop {
            tokio::time::sleep(DISCOVERY_INTERVAL).await;
            // The last list stands meanwhile, and the members' statuses show the cause.
            let _ = self.list_members().await;
            self.connect_to_missing().await;
        }
    }

    async fn list_members(&self) -> Result<(), String> {
        let listed = self.read(async |channel| members::listed_by(&channel).await).await;
        let mut listed = listed.map_err(|status| status.message().to_owned())?;
        if listed.iter().any(|member| member.id == 0) {
            return Err(IS_A_PROXY.into());
        }
        listed.sort_by_key(members::name);
        self.links.borrow_mut().retain(|id, _| listed.iter().any(|member| member.id == *id));
        self.listed.replace(listed);
        Ok(())
    }

    fn is_up(&self, id: u64) -> bool {
        self.links.borrow().get(&id).is_some_and(|link| link.status.is_ok())
    }

    /// A given endpoint comes first, since the advertised ones may be out of reach from here.
    async fn connect_to_missing(&self) {
        let listed = self.listed.borrow().clone();
        let missing = Vec::from_iter(listed.iter().filter(|member| !self.is_up(member.id)));
        if missing.is_empty() && !listed.is_empty() {
            return;
        }
        let advertised = missing
            .iter()
            .flat_map(|member| &member.client_ur_ls)
            .filter(|url| !self.given.contains(url));
        let is_known = |endpoint: &&String| matches!(self.tried.borrow().get(*endpoint), Some(Ok(id)) if self.is_up(*id));
        let endpoints = Vec::from_iter(
            self.given.iter().chain(advertised).filter(|endpoint| !is_known(endpoint)),
        );
        let identify = async |endpoint: &&String| {
            let (id, channel) = members::identify(&self.connector, endpoint).await?;
            Ok((id, members::status(&channel).await?, channel))
        };
        for (endpoint, outcome) in
            endpoints.iter().zip(join_all(endpoints.iter().map(identify)).await)
        {
            let outcome = outcome.and_then(|(id, status, channel)| {
                self.check_cluster(&status)?;
                if !self.is_up(id) {
                    let connection = MemberChannel { endpoint: endpoint.to_string(), channel };
                    self.links
                        .borrow_mut()
                        .insert(id, MemberLink { connection, status: Ok(status) });
                }
                Ok(id)
            });
            self.tried.borrow_mut().insert(endpoint.to_string(), outcome);
        }
    }

    fn check_cluster(&self, status: &StatusResponse) -> Result<(), String> {
        let id = status.header.unwrap_or_default().cluster_id;
        self.cluster_id.update(|known| known.or(Some(id)));
        match self.cluster_id.get() == Some(id) {
            true => Ok(()),
            false => Err(format!(
                "its endpoint leads to another cluster, {id:x}; start the console again to see that one"
            )),
        }
    }

    pub async fn update_statuses(&self) {
        let ids = Vec::from_iter(self.links.borrow().keys().copied());
        let update = async |id: u64| {
            let ask = async |channel| {
                let mut client = MaintenanceClient::new(channel);
                let answer =
                    tokio::time::timeout(STATUS_TIMEOUT, client.status(pb::StatusRequest {})).await;
                Ok(answer.or(Err(Status::unavailable("it does not answer in time")))??.into_inner())
            };
            let status =
                self.call_member(id, &ask).await.map_err(|status| status.message().to_owned());
            let status =
                status.and_then(|status| match status.header.unwrap_or_default().member_id {
                    other if other != id && self.check_cluster(&status).is_ok() => {
                        Err(format!("its endpoint leads to member {other:x}"))
                    }
                    _ => self.check_cluster(&status).map(|()| status),
                });
            self.links.borrow_mut().entry(id).and_modify(|link| link.status = status);
        };
        join_all(ids.into_iter().map(update)).await;
    }

    pub fn statuses(&self) -> BTreeMap<u64, StatusResponse> {
        self.links
            .borrow()
            .iter()
            .filter_map(|(id, link)| Some((*id, link.status.clone().ok()?)))
            .collect()
    }

    /// A member that is down has its cause in place of a connection.
    pub fn members(&self) -> KnownMembers {
        let (links, tried) = (self.links.borrow(), self.tried.borrow());
        let connection = |member: &pb::Member| match links.get(&member.id) {
            Some(link) => link.status.clone().map(|_| link.connection.clone()),
            None => {
                Err(match member.client_ur_ls.iter().find_map(|url| Some((url, tried.get(url)?))) {
                    Some((_, Err(cause))) => cause.clone(),
                    Some((url, Ok(other))) => {
                        format!("its client URL {url} leads to member {other:x}")
                    }
                    None => "it has not started".into(),
                })
            }
        };
        self.listed.borrow().iter().map(|member| (member.clone(), connection(member))).collect()
    }

    /// If that is why no member is shown as up.
    pub fn refusal(&self) -> Option<&'static str> {
        let links = self.links.borrow();
        let refusals = [Error::AuthFailed, Error::UserEmpty].map(|error| error.to_string());
        let is_refused =
            |link: &MemberLink| link.status.as_ref().is_err_and(|cause| refusals.contains(cause));
        (links.values().all(|link| link.status.is_err()) && links.values().any(is_refused))
            .then_some(REFUSED)
    }

    fn no_member(&self) -> Status {
        Status::unavailable(self.refusal().unwrap_or("No member answers."))
    }

    /// The leader first, whose local reads are current, and then the voters by their revisions.
    fn by_preference(&self) -> Vec<u64> {
        let mut up = Vec::from_iter(self.statuses());
        up.sort_by_key(|(id, status)| {
            let revision = status.header.unwrap_or_default().revision;
            std::cmp::Reverse((
                status.leader == *id,
                !status.is_learner,
                status.leader != 0,
                revision,
            ))
        });
        up.into_iter().map(|(id, _)| id).collect()
    }

    /// Tries each member until one answers.
    pub async fn read<T>(
        &self,
        call: impl AsyncFn(GrpcChannel) -> tonic::Result<T>,
    ) -> tonic::Result<T> {
        let mut outcome = Err(self.no_member());
        for id in self.by_preference() {
            outcome = self.call_member(id, &call).await;
            if !outcome.as_ref().is_err_and(|status| status.code() == Code::Unavailable) {
                break;
            }
        }
        outcome
    }

    /// It is not repeated after a failure, since it may have taken effect.
    pub async fn write<T>(
        &self,
        call: impl AsyncFn(GrpcChannel) -> tonic::Result<T>,
    ) -> tonic::Result<T> {
        let id = self.by_preference().first().copied().ok_or_else(|| self.no_member())?;
        self.call_member(id, &call).await.map_err(|status| match status.code() {
            Code::Unavailable | Code::DeadlineExceeded => Status::new(
                status.code(),
                format!("{}. The change may still take effect.", status.message()),
            ),
            _ => status,
        })
    }

    /// Logs in again if the token is no longer good.
    async fn call_member<T>(
        &self,
        id: u64,
        call: &impl AsyncFn(GrpcChannel) -> tonic::Result<T>,
    ) -> tonic::Result<T> {
        let link = self.links.borrow().get(&id).map(|link| link.connection.clone());
        let MemberChannel { endpoint, channel } = link.ok_or_else(|| self.no_member())?;
        match call(channel).await {
            Err(status) if self.connector.has_login() && wants_login(&status) => {
                let channel = self.connector.connect(&endpoint).await;
                let channel = channel
                    .map_err(|status| Status::unavailable(members::login_failure(&status)))?;
                self.links
                    .borrow_mut()
                    .entry(id)
                    .and_modify(|link| link.connection.channel = channel.clone());
                call(channel).await
            }
            outcome => outcome,
        }
        .map_err(with_cause)
    }
}

fn wants_login(status: &Status) -> bool {
    matches!(
        Error::from_text(status.message()),
        Some(Error::InvalidToken | Error::OldAuthRevision | Error::UserEmpty)
    )
}

/// tonic gives a failure of the connection one of several codes, and leaves its reason in the source.
fn with_cause(status: Status) -> Status {
    match std::error::Error::source(&status) {
        Some(_) => Status::unavailable(cause(&status)),
        None => status,
    }
}
