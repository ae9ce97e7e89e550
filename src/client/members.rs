//! Finds a cluster's members from any of their endpoints, and connects to each.

use futures_util::future::join_all;
use quorate_model::Error;
use quorate_proto::etcdserverpb::cluster_client::ClusterClient;
use quorate_proto::etcdserverpb::maintenance_client::MaintenanceClient;
use quorate_proto::etcdserverpb::{self as pb, StatusResponse};

use crate::net::client::{GrpcChannel, GrpcConnector, cause};

#[derive(Clone)]
pub struct MemberChannel {
    pub endpoint: String,
    pub channel: GrpcChannel,
}

/// Each member, with a connection to it or the reason why there is none.
pub type KnownMembers = Vec<(pb::Member, Result<MemberChannel, String>)>;

pub async fn connect_to_all(
    connector: &GrpcConnector,
    endpoints: &[String],
) -> Result<KnownMembers, String> {
    let (members, given) = list(connector, endpoints).await?;
    let connections = join_all(members.iter().map(|member| reach(connector, member, &given))).await;
    Ok(members.into_iter().zip(connections).collect())
}

/// The answers to one of Quorate's own calls, by the members' names, and why the other members gave none.
pub async fn ask_each<'a, T>(
    members: impl IntoIterator<Item = &'a (pb::Member, Result<MemberChannel, String>)>,
    call: impl AsyncFn(GrpcChannel) -> tonic::Result<tonic::Response<T>>,
) -> (Vec<(String, T)>, Vec<String>) {
    let ask = async |(member, connection): &(pb::Member, Result<MemberChannel, String>)| {
        let answer = match connection {
            Ok(connection) => {
                call(connection.channel.clone()).await.map_err(|status| own_call_failure(&status))
            }
            Err(cause) => Err(cause.clone()),
        };
        (name(member), answer)
    };
    let (mut answers, mut failures) = (Vec::new(), Vec::new());
    for (name, answer) in join_all(members.into_iter().map(ask)).await {
        match answer {
            Ok(answer) => answers.push((name, answer.into_inner())),
            Err(cause) => failures.push(crate::printable(&format!("{name}: {cause}"))),
        }
    }
    (answers, failures)
}

/// For a call that needs root, and that no member has answered.
pub fn summary_of(failures: &[String]) -> String {
    let denied = Error::PermissionDenied.to_string();
    match failures.iter().any(|failure| failure.ends_with(&denied)) {
        true => format!("{denied}: this needs a user with the root role"),
        false => failures.join("; "),
    }
}

pub const IS_A_PROXY: &str = "this is a gRPC proxy; give a member's own endpoint";
pub const STALE_WARNING: &str =
    "Warning: the member reached no quorum, and may lack the latest changes";

/// Makes one of Quorate's own calls on the first of the endpoints that has it.
pub async fn call_any<T>(
    connector: &GrpcConnector,
    endpoints: &[String],
    call: impl AsyncFn(GrpcChannel) -> tonic::Result<T>,
) -> Result<T, String> {
    let mut failures = Vec::new();
    for endpoint in endpoints {
        match identify(connector, endpoint).await {
            Ok((_, connection)) => match call(connection).await {
                Err(status) if status.code() == tonic::Code::Unimplemented => {
                    failures.push(format!("{endpoint}: {}", own_call_failure(&status)));
                }
                result => return result.map_err(|status| own_call_failure(&status)),
            },
            Err(cause) => failures.push(cause),
        }
    }
    Err(failures.join("; "))
}

pub fn name(member: &pb::Member) -> String {
    if member.name.is_empty() { format!("{:x}", member.id) } else { member.name.clone() }
}

/// Why one of Quorate's own calls has failed.
pub fn own_call_failure(status: &tonic::Status) -> String {
    match status.code() {
        tonic::Code::Unimplemented => {
            "the endpoint lacks this call: it is etcd, a gRPC proxy or an earlier Quorate".into()
        }
        _ => crate::printable(&cause(status)),
    }
}

pub async fn status(connection: &GrpcChannel) -> Result<StatusResponse, String> {
    let answer = MaintenanceClient::new(connection.clone()).status(pb::StatusRequest {}).await;
    answer.map(tonic::Response::into_inner).map_err(|error| cause(&error))
}

pub fn login_failure(status: &tonic::Status) -> String {
    let cause = cause(status);
    let is_late =
        status.code() == tonic::Code::Cancelled || Error::from_text(&cause) == Some(Error::Timeout);
    if is_late {
        format!("no login ({cause}); a password needs a quorum, and a client certificate does not")
    } else {
        cause
    }
}

/// A connection, and whose it is.
pub async fn identify(
    connector: &GrpcConnector,
    endpoint: &str,
) -> Result<(u64, GrpcChannel), String> {
    let identified = async {
        let connection =
            connector.connect(endpoint).await.map_err(|error| login_failure(&error))?;
        let status = status(&connection).await.map_err(|cause| {
            match connector.has_login() && cause == Error::UserEmpty.to_string() {
                true => {
                    "it is a learner, which logs nobody in; list a voter's endpoint too, and first"
                        .into()
                }
                false => cause,
            }
        })?;
        Ok((status.header.unwrap_or_default().member_id, connection))
    };
    match identified.await {
        Ok(identified) => Ok(identified),
        Err(cause) => {
            Err(format!("{endpoint}: {}", connector.diagnose(endpoint).await.unwrap_or(cause)))
        }
    }
}

/// It works without a quorum too.
pub async fn listed_by(connection: &GrpcChannel) -> tonic::Result<Vec<pb::Member>> {
    let request = pb::MemberListRequest { linearizable: false };
    Ok(ClusterClient::new(connection.clone()).member_list(request).await?.into_inner().members)
}

/// The member list, and the connections to the given endpoints.
async fn list(
    connector: &GrpcConnector,
    endpoints: &[String],
) -> Result<(Vec<pb::Member>, Vec<(u64, MemberChannel)>), String> {
    let (mut given, mut failures) = (Vec::new(), Vec::new());
    let outcomes = join_all(endpoints.iter().map(|endpoint| identify(connector, endpoint))).await;
    for (endpoint, outcome) in endpoints.iter().cloned().zip(outcomes) {
        match outcome {
            Ok((id, channel)) => given.push((id, MemberChannel { endpoint, channel })),
            Err(cause) => failures.push(cause),
        }
    }
    for (_, connection) in given.clone() {
        match listed_by(&connection.channel).await {
            // A proxy lists itself, with no id.
            Ok(list) if list.iter().any(|member| member.id == 0) => {
                failures.push(IS_A_PROXY.to_owned());
            }
            Ok(list) => return Ok((list, given)),
            Err(error) => failures.push(cause(&error)),
        }
    }
    Err(failures.join("; "))
}

/// A given endpoint comes first, since the advertised ones may be out of reach from here.
async fn reach(
    connector: &GrpcConnector,
    member: &pb::Member,
    given: &[(u64, MemberChannel)],
) -> Result<MemberChannel, String> {
    if let Some((_, connection)) = given.iter().find(|(id, _)| *id == member.id) {
        return Ok(connection.clone());
    }
    let mut failure = "it has not started".to_owned();
    for url in &member.client_ur_ls {
        failure = match identify(connector, url).await {
            Ok((id, channel)) if id == member.id => {
                return Ok(MemberChannel { endpoint: url.clone(), channel });
            }
            Ok((other, _)) => format!("its client URL {url} leads to member {other:x}"),
            Err(cause) => cause,
        };
    }
    Err(failure)
}
