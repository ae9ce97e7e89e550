//! What spans, logs and pages say of each request and response. A detail has etcd's name, where etcd's
//! spans have it.

use bytes::Bytes;
use quorate_model::text::cut_name;
use quorate_model::{KeyRange, MemberId};
use quorate_proto::etcdserverpb::alarm_request::AlarmAction;
use quorate_proto::etcdserverpb::request_op::Request;
use quorate_proto::etcdserverpb::response_op::Response;
use quorate_proto::{etcdserverpb as pb, quoratepb, v3electionpb as election, v3lockpb as lock};

use crate::rpc::Notes;

pub trait Subject {
    fn note(&self, notes: &mut Notes);
}

macro_rules! subjects {
    ($($($message:ty),+ => |$this:pat_param, $notes:pat_param| $body:expr;)+) => {
        $($(impl Subject for $message {
            fn note(&self, $notes: &mut Notes) {
                let $this = self;
                $body
            }
        })+)+
    };
}

subjects! {
    pb::PutRequest => |put, notes| {
        notes.add_keys(KeyRange::Single(put.key.clone()));
        notes.set("key", &put.key);
        if put.lease != 0 {
            note_lease(put.lease, notes);
        }
    };
    pb::RangeRequest => |range, notes| {
        note_range(&range.key, &range.range_end, notes);
        notes.set("rev", range.revision);
        notes.set("limit", range.limit);
        notes.set("count_only", range.count_only);
        notes.set("keys_only", range.keys_only);
        notes.set("serializable", range.serializable);
    };
    pb::DeleteRangeRequest, quoratepb::HistoryRequest => |asked, notes| note_range(&asked.key, &asked.range_end, notes);
    pb::TxnRequest => |txn, notes| note_txn(txn, notes);
    pb::CompactionRequest => |compaction, notes| {
        notes.set("rev", compaction.revision);
        notes.set("is_physical", compaction.physical);
    };
    pb::WatchCreateRequest => |watch, notes| {
        notes.add_keys(KeyRange::new(&watch.key, &watch.range_end));
        notes.set("key", &watch.key);
        notes.set("range_end", &watch.range_end);
        notes.set("start_rev", watch.start_revision);
        notes.set("progress_notify", watch.progress_notify);
        notes.set("prev_kv", watch.prev_kv);
        notes.set("fragment", watch.fragment);
    };
    quoratepb::UsageRequest => |usage, notes| notes.add_keys(KeyRange::prefix(usage.prefix.clone()));

    pb::RangeResponse => |range, notes| note_answer(range.header, Some(range.kvs.len() as i64), notes);
    pb::DeleteRangeResponse => |delete, notes| note_answer(delete.header, Some(delete.deleted), notes);
    pb::TxnResponse => |txn, notes| {
        note_answer(txn.header, Some(keys_in(txn)), notes);
        notes.set("branch", if txn.succeeded { "success" } else { "failure" });
        notes.set("response_len", txn.responses.len());
    };
    pb::PutResponse, pb::CompactionResponse, pb::LeaseRevokeResponse, lock::LockResponse,
    lock::UnlockResponse, election::CampaignResponse, election::ProclaimResponse,
    election::ResignResponse => |response, notes| note_answer(response.header, None, notes);

    pb::LeaseGrantRequest => |grant, notes| notes.set("ttl", grant.ttl);
    pb::LeaseGrantResponse => |grant, notes| {
        note_answer(grant.header, None, notes);
        notes.set("id", grant.id);
        note_lease(grant.id, notes);
    };
    pb::LeaseRevokeRequest, pb::LeaseKeepAliveRequest, pb::LeaseTimeToLiveRequest => |lease, notes| {
        notes.set("id", lease.id);
        note_lease(lease.id, notes);
    };

    lock::LockRequest, election::CampaignRequest, election::LeaderRequest => |queue, notes| {
        notes.add_keys(KeyRange::prefix([&queue.name[..], b"/"].concat().into()));
        notes.set("key", &queue.name);
    };
    lock::UnlockRequest => |unlock, notes| note_range(&unlock.key, &Bytes::new(), notes);
    election::ProclaimRequest, election::ResignRequest => |asked, notes| {
        asked.leader.iter().for_each(|leader| note_range(&leader.key, &Bytes::new(), notes));
    };

    pb::MemberAddRequest => |add, notes| {
        notes.set("member.peer_urls", &*add.peer_ur_ls.join(","));
        notes.set("member.is_learner", add.is_learner);
    };
    pb::MemberAddResponse => |added, notes| added.member.iter().for_each(|member| note_member(member.id, notes));
    pb::MemberRemoveRequest, pb::MemberPromoteRequest => |member, notes| note_member(member.id, notes);
    pb::MemberUpdateRequest => |update, notes| {
        note_member(update.id, notes);
        notes.set("member.peer_urls", &*update.peer_ur_ls.join(","));
    };
    quoratepb::SetLimitRequest => |set, notes| {
        if let Some(limit) = &set.limit {
            notes.set(limit_target(limit.kind()), &*String::from_utf8_lossy(&limit.name));
            notes.set("warn_only", limit.warn_only);
            limit.each_max().for_each(|(measure, max)| notes.set(measure.name(), max.min(i64::MAX as u64) as i64));
        }
    };
    quoratepb::RemoveLimitRequest => |remove, notes| notes.set(limit_target(remove.kind()), &*String::from_utf8_lossy(&remove.name));
    quoratepb::ListLimitsRequest, quoratepb::StandbyStatusRequest, quoratepb::RevisionAtRequest => |_, _| ();
    quoratepb::PromoteRequest => |promote, notes| notes.set("force", promote.force);
    quoratepb::HandOverRequest => |hand_over, notes| notes.set("step", hand_over.step().as_str_name());
    pb::MoveLeaderRequest => |transfer, notes| note_member(transfer.target_id, notes);
    pb::AlarmRequest => |alarm, notes| {
        notes.only_reads = alarm.action == AlarmAction::Get as i32;
        notes.set("action", alarm.action().as_str_name());
        notes.set("alarm", alarm.alarm().as_str_name());
        note_member(alarm.member_id, notes);
    };

    pb::AuthenticateRequest => |login, notes| {
        cut_name(&login.name).clone_into(&mut notes.user);
    };
    pb::AuthUserAddRequest, pb::AuthUserGetRequest, pb::AuthUserDeleteRequest,
    pb::AuthUserChangePasswordRequest => |user, notes| notes.set("target_user", &*user.name);
    pb::AuthUserGrantRoleRequest => |grant, notes| {
        notes.set("target_user", &*grant.user);
        notes.set("role", &*grant.role);
    };
    pb::AuthUserRevokeRoleRequest => |revoke, notes| {
        notes.set("target_user", &*revoke.name);
        notes.set("role", &*revoke.role);
    };
    pb::AuthRoleAddRequest => |role, notes| notes.set("role", &*role.name);
    pb::AuthRoleGetRequest, pb::AuthRoleDeleteRequest => |asked, notes| notes.set("role", &*asked.role);
    pb::AuthRoleGrantPermissionRequest => |grant, notes| {
        notes.set("role", &*grant.name);
        if let Some(permission) = &grant.perm {
            notes.set("permission", permission.perm_type().as_str_name());
            note_range(&permission.key, &permission.range_end, notes);
        }
    };
    pb::AuthRoleRevokePermissionRequest => |revoke, notes| {
        notes.set("role", &*revoke.role);
        note_range(&revoke.key, &revoke.range_end, notes);
    };

    pb::AuthEnableRequest, pb::AuthDisableRequest, pb::AuthStatusRequest, pb::AuthUserListRequest,
    pb::AuthRoleListRequest, pb::LeaseLeasesRequest, pb::MemberListRequest, pb::HashRequest,
    pb::HashKvRequest, pb::SnapshotRequest, pb::DefragmentRequest, pb::DowngradeRequest => |_, _| {};
}

fn note_range(key: &Bytes, range_end: &Bytes, notes: &mut Notes) {
    notes.add_keys(KeyRange::new(key, range_end));
    notes.set("range_begin", key);
    notes.set("range_end", range_end);
}

/// As etcdctl prints it.
fn note_lease(id: i64, notes: &mut Notes) {
    if notes.details.is_some() {
        notes.set("lease", &*format!("{id:016x}"));
    }
}

fn limit_target(kind: quoratepb::LimitKind) -> &'static str {
    if kind == quoratepb::LimitKind::User { "target_user" } else { kind.name() }
}

fn note_member(id: u64, notes: &mut Notes) {
    notes.set("member.id", &*MemberId(id).to_string());
}

fn note_answer(header: Option<pb::ResponseHeader>, count: Option<i64>, notes: &mut Notes) {
    (notes.revision, notes.count) = (header.map(|header| header.revision), count);
}

/// Those that were returned or deleted.
fn keys_in(txn: &pb::TxnResponse) -> i64 {
    let count = |op: &pb::ResponseOp| match &op.response {
        Some(Response::ResponseRange(range)) => range.kvs.len() as i64,
        Some(Response::ResponseDeleteRange(delete)) => delete.deleted,
        Some(Response::ResponseTxn(nested)) => keys_in(nested),
        Some(Response::ResponsePut(_)) | None => 0,
    };
    txn.responses.iter().map(count).sum()
}

/// Both branches, at every depth.
fn add_keys_of(txn: &pb::TxnRequest, of_writes: bool, notes: &mut Notes) {
    for compare in txn.compare.iter().filter(|_| !of_writes) {
        notes.add_keys(KeyRange::new(&compare.key, &compare.range_end));
    }
    for op in txn.success.iter().chain(&txn.failure).filter_map(|op| op.request.as_ref()) {
        match (op, of_writes) {
            (Request::RequestTxn(nested), _) => add_keys_of(nested, of_writes, notes),
            (Request::RequestPut(put), true) => notes.add_keys(KeyRange::Single(put.key.clone())),
            (Request::RequestDeleteRange(delete), true) => {
                notes.add_keys(KeyRange::new(&delete.key, &delete.range_end));
            }
            (Request::RequestRange(range), false) => {
                notes.add_keys(KeyRange::new(&range.key, &range.range_end));
            }
            _ => {}
        }
    }
}

fn note_txn(txn: &pb::TxnRequest, notes: &mut Notes) {
    add_keys_of(txn, true, notes);
    notes.only_reads = notes.keys.is_none();
    add_keys_of(txn, false, notes);
    if notes.details.is_none() {
        return;
    }
    let (mut ops, none) = (txn.success.iter().filter_map(|op| op.request.as_ref()), Bytes::new());
    let (kind, key) = match ops.clone().next() {
        Some(Request::RequestPut(put)) => ("put", &put.key),
        Some(Request::RequestRange(range)) => ("range", &range.key),
        Some(Request::RequestDeleteRange(delete)) => ("delete_range", &delete.key),
        Some(Request::RequestTxn(_)) => ("txn", &none),
        None => ("", &none),
    };
    let lease =
        ops.find_map(|op| if let Request::RequestPut(put) = op { Some(put.lease) } else { None });
    notes.set("compare_first_key", txn.compare.first().map_or(&none, |compare| &compare.key));
    notes.set("success_first_key", key);
    notes.set("success_first_type", kind);
    notes.set("success_first_lease", lease.unwrap_or(0));
    notes.set("compare_len", txn.compare.len());
    notes.set("success_len", txn.success.len());
    notes.set("failure_len", txn.failure.len());
    notes.set("read_only", notes.only_reads);
}
