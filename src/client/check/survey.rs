//! Asks every member of a cluster how it is doing. It changes nothing.

use std::time::Duration;

use futures_util::future::join_all;
use quorate_proto::etcdserverpb::maintenance_client::MaintenanceClient;
use quorate_proto::etcdserverpb::{self as pb, HashKvRequest, HashKvResponse, StatusResponse};

use super::metrics_page::MetricsPage;
use crate::client::members::{KnownMembers, MemberChannel, status};
use crate::net::client::{GrpcChannel, GrpcConnector, cause};

/// Members are not asked at the same instant, so an election or a compaction can come between.
const ATTEMPTS: usize = 3;
const RETRY_PAUSE: Duration = Duration::from_millis(200);

pub struct MemberReport {
    pub listed: pb::Member,
    pub answers: Result<MemberAnswers, String>,
}

pub struct MemberAnswers {
    pub status: StatusResponse,
    /// At the lowest revision among the voters. A learner gives none.
    pub hash: Option<Result<HashKvResponse, String>>,
    pub metrics: Result<MetricsPage, String>,
}

pub async fn take(connector: &GrpcConnector, members: &KnownMembers) -> Vec<MemberReport> {
    let (mut attempts, mut hashes_latest) = (1..ATTEMPTS, false);
    loop {
        let survey = ask_all(connector, members, hashes_latest).await;
        if is_consistent(&survey) || attempts.next().is_none() {
            return survey;
        }
        // Asked for a compaction's revision by its number, a member that made the compaction gives
        // the hash of what it discarded, and one that has started since gives that of what is left.
        hashes_latest = hashes(&survey).flatten().any(|h| h.compact_revision == h.hash_revision);
        tokio::time::sleep(RETRY_PAUSE).await;
    }
}

async fn ask_all(
    connector: &GrpcConnector,
    members: &KnownMembers,
    hashes_latest: bool,
) -> Vec<MemberReport> {
    let statuses = join_all(members.iter().map(async |(_, connection)| {
        let connection = connection.as_ref().map_err(String::clone)?;
        Ok::<_, String>((connection, status(&connection.channel).await?))
    }))
    .await;
    let voters = statuses.iter().flatten().filter(|(_, status)| !status.is_learner);
    let revision = voters.map(|(_, status)| status.header.unwrap_or_default().revision).min();
    let revision = if hashes_latest { Some(0) } else { revision };
    let hash = async |connection: &GrpcChannel, revision| {
        let answer =
            MaintenanceClient::new(connection.clone()).hash_kv(HashKvRequest { revision }).await;
        answer.map(tonic::Response::into_inner).map_err(|error| cause(&error))
    };
    let ask = async |(listed, reached): (
        &pb::Member,
        Result<(&MemberChannel, StatusResponse), String>,
    )| {
        let answers = async {
            let (connection, status) = reached?;
            let hash = match revision.filter(|_| !status.is_learner) {
                Some(revision) => Some(hash(&connection.channel, revision).await),
                None => None,
            };
            let metrics = connector.page(&connection.endpoint, "/metrics").await;
            let metrics = metrics.and_then(|text| MetricsPage::parse(&text));
            Ok(MemberAnswers { status, hash, metrics })
        };
        MemberReport { listed: listed.clone(), answers: answers.await }
    };
    join_all(members.iter().map(|(listed, _)| listed).zip(statuses).map(ask)).await
}

fn answers(survey: &[MemberReport]) -> impl Iterator<Item = &MemberAnswers> {
    survey.iter().filter_map(|member| member.answers.as_ref().ok())
}

fn hashes(survey: &[MemberReport]) -> impl Iterator<Item = &Result<HashKvResponse, String>> {
    answers(survey).filter_map(|answers| answers.hash.as_ref())
}

/// Only hashes of the same revisions can be compared.
pub fn hashed_revisions(hash: &HashKvResponse) -> (i64, i64) {
    (hash.compact_revision, hash.hash_revision)
}

fn is_consistent(survey: &[MemberReport]) -> bool {
    let terms = answers(survey).map(|a| (a.status.leader, a.status.raft_term));
    let revisions = hashes(survey).map(|hash| hash.as_ref().ok().map(hashed_revisions));
    terms.is_sorted_by(PartialEq::eq) && revisions.is_sorted_by(PartialEq::eq)
}
