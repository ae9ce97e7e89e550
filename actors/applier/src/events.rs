//! Logs what becomes of the members, the alarms, the limits, the users and the roles, in etcd's phrases.

use quorate_model::text::{KeyDisplay, shorten};
use quorate_model::{Author, MemberId};
use quorate_proto::etcdserverpb::Member;
use quorate_proto::quorate::Cluster;
use quorate_proto::quorate::auth_change::Kind;
use quorate_proto::quoratepb::Limit;

fn log(member: &Member, author: &Author, message: &str) {
    let (user, client) = author.for_log();
    tracing::info!(
        "member-id" = %MemberId(member.id),
        name = member.name,
        "peer-urls" = member.peer_ur_ls.join(","),
        "is-learner" = member.is_learner,
        user,
        client,
        "{message}"
    );
}

pub fn log_members(cluster: &Cluster) {
    for member in &cluster.members {
        log(member, &Author::default(), "recovered/added member from store");
    }
}

pub fn log_changes(before: &Cluster, after: &Cluster, author: &Author) {
    for member in &after.members {
        let message = match before.member(member.id) {
            None => "added member",
            Some(was) if was.is_learner != member.is_learner => "promote member",
            Some(was) if was.peer_ur_ls != member.peer_ur_ls => "updated member",
            Some(_) => continue,
        };
        log(member, author, message);
    }
    let gone = before.members.iter().filter(|member| after.member(member.id).is_none());
    gone.for_each(|member| log(member, author, "removed member"));
    if after.feature_level != before.feature_level {
        tracing::info!("feature-level" = after.feature_level, "raised the cluster's feature level");
    }
    if after.phase() != before.phase() {
        tracing::info!(from = before.phase().name(), to = after.phase().name(), "changed phase");
    }
    for (has, lacks, message) in
        [(after, before, "alarm raised"), (before, after, "alarm disarmed")]
    {
        for alarm in has.alarms.iter().filter(|alarm| !lacks.alarms.contains(alarm)) {
            let (user, client) = author.for_log();
            let (alarm, from) = (alarm.alarm().as_str_name(), MemberId(alarm.member_id));
            tracing::warn!(alarm, %from, user, client, "{message}");
        }
    }
}

pub fn log_limit(limit: &Limit, author: &Author, message: &str) {
    let (user, client) = author.for_log();
    let maxima = limit.each_max().map(|(measure, max)| format!("{}={max}", measure.name()));
    tracing::info!(
        kind = limit.kind().name(),
        name = shorten(&limit.name),
        maxima = Vec::from_iter(maxima).join(","),
        "warn-only" = limit.warn_only,
        user,
        client,
        "{message}"
    );
}

/// For a change that has taken effect.
pub fn log_auth_change(change: &Kind, author: &Author, keys: KeyDisplay) {
    let (message, user_name, role_name) = match change {
        Kind::Login(_) => return,
        Kind::Replace(_) => ("copied the source's users and roles", None, None),
        Kind::Enable(_) => ("enabled authentication", None, None),
        Kind::Disable(_) => ("disabled authentication", None, None),
        Kind::UserAdd(to) => ("added a user", Some(&to.name), None),
        Kind::UserDelete(of) => ("deleted a user", Some(&of.name), None),
        Kind::UserChangePassword(of) => ("changed a password of a user", Some(&of.name), None),
        Kind::UserGrantRole(to) => ("granted a role to a user", Some(&to.user), Some(&to.role)),
        Kind::UserRevokeRole(of) => ("revoked a role from a user", Some(&of.name), Some(&of.role)),
        Kind::RoleAdd(to) => ("created a role", None, Some(&to.name)),
        Kind::RoleDelete(of) => ("deleted a role", None, Some(&of.role)),
        Kind::RoleGrantPermission(to) => {
            ("granted/updated a permission to a user", None, Some(&to.name))
        }
        Kind::RoleRevokePermission(of) => ("revoked a permission on range", None, Some(&of.role)),
    };
    let granted = if let Kind::RoleGrantPermission(to) = change { to.perm.as_ref() } else { None };
    let range = match change {
        Kind::RoleRevokePermission(of) => Some((&of.key, &of.range_end)),
        _ => granted.map(|permission| (&permission.key, &permission.range_end)),
    };
    let (user, client) = author.for_log();
    tracing::info!(
        "user-name" = user_name.map(shorten),
        "role-name" = role_name.map(shorten),
        "permission-name" = granted.map(|permission| permission.perm_type().as_str_name()),
        key = range.map(|(key, _)| keys.of(key)),
        "range-end" = range.map(|(_, end)| keys.of(end)),
        user,
        client,
        "{message}"
    );
}
