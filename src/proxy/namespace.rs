//! Puts a prefix before every key on its way in, and takes it off on the way out.
//!
//! With the prefix `app/`, the key `a` is `app/a`, and the range of all keys ends at `app0`.

use bytes::Bytes;
use quorate_model::prefix_end;
use quorate_proto::authpb::Permission;
use quorate_proto::etcdserverpb::{self as pb, request_op::Request, response_op::Response};
use quorate_proto::{KeyValue, KeyValueFields, v3electionpb as election, v3lockpb as lock};

const OPEN_END: Bytes = Bytes::from_static(&[0]);

/// The default is the whole key space.
#[derive(Clone, Default)]
pub struct Namespace {
    prefix: Bytes,
    /// The range end that covers all keys with the prefix.
    end: Bytes,
}

/// A message with keys in it.
pub trait Keyed {
    /// Shows each field that is a key, or the start of a range, to `visit`.
    fn visit_keys(&mut self, visit: &mut dyn FnMut(KeyField<'_>));
}

pub enum KeyField<'a> {
    /// Empty, it is a mistake that the member must get to see.
    Key(&'a mut Bytes),
    /// The name of a lock or an election, which may be empty.
    Name(&'a mut Bytes),
    Range(&'a mut Bytes, &'a mut Bytes),
    Value(&'a mut KeyValue),
}

impl Namespace {
    pub fn new(prefix: Bytes) -> Self {
        Self { end: prefix_end(&prefix), prefix }
    }

    pub fn is_set(&self) -> bool {
        !self.prefix.is_empty()
    }

    /// The key as clients know it, if it lies within. The bare prefix has no such name.
    pub fn within(&self, key: &Bytes) -> Option<Bytes> {
        (key.len() > self.prefix.len() && key.starts_with(&self.prefix))
            .then(|| key.slice(self.prefix.len()..))
    }

    pub fn add_prefix<M: Keyed>(&self, mut message: M) -> M {
        let add = |key: &mut Bytes| *key = [&self.prefix[..], key].concat().into();
        if self.is_set() {
            message.visit_keys(&mut |field| match field {
                KeyField::Key(key) | KeyField::Range(key, _) if key.is_empty() => {}
                KeyField::Key(key) | KeyField::Name(key) => add(key),
                KeyField::Range(key, end) => {
                    add(key);
                    match &end[..] {
                        [] => {}
                        [0] => *end = self.end.clone(),
                        _ => add(end),
                    }
                }
                KeyField::Value(_) => {}
            });
        }
        message
    }

    pub fn strip_prefix<M: Keyed>(&self, mut message: M) -> M {
        if self.is_set() {
            message.visit_keys(&mut |field| match field {
                KeyField::Key(key) | KeyField::Name(key) | KeyField::Range(key, _) => {
                    *key = self.within(key).unwrap_or_default()
                }
                KeyField::Value(kv) => {
                    let key = self.within(&kv.key()).unwrap_or_default();
                    *kv = KeyValueFields { key: &key, ..kv.fields() }.encode();
                }
            });
        }
        message
    }

    /// The part of a permission that lies within, as clients know it.
    pub fn clip(&self, permission: Permission) -> Option<Permission> {
        let Permission { key, range_end, .. } = &permission;
        if range_end.is_empty() {
            return Some(Permission { key: self.within(key)?, ..permission });
        }
        let key = self.within(key).or((*key <= self.prefix).then_some(OPEN_END))?;
        let reaches_past = *range_end == OPEN_END || *range_end > self.prefix;
        let range_end = self.within(range_end).or(reaches_past.then_some(OPEN_END))?;
        Some(Permission { key, range_end, ..permission })
    }
}

macro_rules! keyed {
    ($($($message:ty),+ => |$m:pat_param, $visit:pat_param| $visit_keys:expr;)+) => {
        $($(impl Keyed for $message {
            fn visit_keys(&mut self, $visit: &mut dyn FnMut(KeyField<'_>)) {
                let $m = self;
                $visit_keys;
            }
        })+)+
    };
}

impl<M: Keyed> Keyed for Option<M> {
    fn visit_keys(&mut self, visit: &mut dyn FnMut(KeyField<'_>)) {
        self.iter_mut().for_each(|message| message.visit_keys(visit));
    }
}

impl<M: Keyed> Keyed for Vec<M> {
    fn visit_keys(&mut self, visit: &mut dyn FnMut(KeyField<'_>)) {
        self.iter_mut().for_each(|message| message.visit_keys(visit));
    }
}

keyed! {
    KeyValue => |m, visit| visit(KeyField::Value(m));
    pb::RangeRequest, pb::DeleteRangeRequest, pb::Compare, pb::WatchCreateRequest, Permission,
    pb::AuthRoleRevokePermissionRequest => |m, visit| visit(KeyField::Range(&mut m.key, &mut m.range_end));
    pb::PutRequest, lock::UnlockRequest, lock::LockResponse => |m, visit| visit(KeyField::Key(&mut m.key));
    pb::TxnRequest => |m, visit| (m.compare.visit_keys(visit), m.success.visit_keys(visit), m.failure.visit_keys(visit));
    pb::RequestOp => |m, visit| match &mut m.request {
        Some(Request::RequestRange(range)) => range.visit_keys(visit),
        Some(Request::RequestPut(put)) => put.visit_keys(visit),
        Some(Request::RequestDeleteRange(delete)) => delete.visit_keys(visit),
        Some(Request::RequestTxn(txn)) => txn.visit_keys(visit),
        None => {}
    };
    pb::RangeResponse => |m, visit| m.kvs.visit_keys(visit);
    pb::RangeStreamResponse => |m, visit| m.range_response.visit_keys(visit);
    pb::PutResponse => |m, visit| m.prev_kv.visit_keys(visit);
    pb::DeleteRangeResponse => |m, visit| m.prev_kvs.visit_keys(visit);
    pb::TxnResponse => |m, visit| m.responses.visit_keys(visit);
    pb::ResponseOp => |m, visit| match &mut m.response {
        Some(Response::ResponseRange(range)) => range.visit_keys(visit),
        Some(Response::ResponsePut(put)) => put.visit_keys(visit),
        Some(Response::ResponseDeleteRange(delete)) => delete.visit_keys(visit),
        Some(Response::ResponseTxn(txn)) => txn.visit_keys(visit),
        None => {}
    };
    pb::AuthRoleGrantPermissionRequest => |m, visit| m.perm.visit_keys(visit);
    lock::LockRequest, election::CampaignRequest, election::LeaderRequest => |m, visit| visit(KeyField::Name(&mut m.name));
    election::LeaderKey => |m, visit| (visit(KeyField::Name(&mut m.name)), visit(KeyField::Key(&mut m.key)));
    election::CampaignResponse, election::ProclaimRequest, election::ResignRequest => |m, visit| m.leader.visit_keys(visit);
    election::LeaderResponse => |m, visit| m.kv.visit_keys(visit);
    lock::UnlockResponse, election::ProclaimResponse, election::ResignResponse,
    pb::AuthRoleGrantPermissionResponse, pb::AuthRoleRevokePermissionResponse => |_, _| {};
}

#[cfg(test)]
mod tests {
    use super::*;

    fn permission((key, end): (&'static [u8], &'static [u8])) -> Permission {
        Permission { key: key.into(), range_end: end.into(), ..Default::default() }
    }

    #[test]
    fn an_open_end_stops_where_the_prefix_does() {
        for (prefix, end) in [(&b"a/"[..], &b"a0"[..]), (b"a\xff", b"b"), (b"\xff", b"\0")] {
            let prefixed = Namespace::new(prefix.into()).add_prefix(permission((b"\0", b"\0")));
            assert_eq!(
                (&prefixed.key[..], &prefixed.range_end[..]),
                (&[prefix, b"\0"].concat()[..], end)
            );
        }
    }

    #[test]
    fn a_permission_shows_only_what_lies_within() {
        let clip = |range| Namespace::new("b/".into()).clip(permission(range));
        assert_eq!(clip((b"b/x", b"")), Some(permission((b"x", b""))));
        assert_eq!(clip((b"a", b"b/m")), Some(permission((b"\0", b"m"))));
        assert_eq!(clip((b"b/m", b"z")), Some(permission((b"m", b"\0"))));
        assert_eq!(
            [clip((b"a", b"")), clip((b"a", b"b/")), clip((b"b0", b"\0"))],
            [None, None, None]
        );
    }
}
