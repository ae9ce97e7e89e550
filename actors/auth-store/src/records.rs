//! The auth table's rows: `s` for the state, `u` and a name for a user, `r` and a name for a role.

use std::sync::Arc;

use bytes::Bytes;
use prost::Message;
use quorate_messages::auth::AuthRecord;
use quorate_model::access::{Access, Account};
use quorate_proto::authpb::Role;
use quorate_proto::quorate::{AuthState, StoredUser};
use quorate_runtime::Fault;

fn record(kind: u8, name: &str, message: Option<&impl Message>) -> AuthRecord {
    let key = [&[kind], name.as_bytes()].concat().into();
    AuthRecord { key, value: message.map(|message| message.encode_to_vec().into()) }
}

pub fn state(access: &Access) -> AuthRecord {
    let Access { enabled, revision, passwords_are_stale, .. } = *access;
    record(b's', "", Some(&AuthState { enabled, revision, passwords_are_stale }))
}

pub fn user(access: &Access, name: &str) -> AuthRecord {
    let stored = access.accounts.get(name).map(|account| StoredUser {
        user: Some(account.user.clone()),
        password_revision: account.password_revision,
    });
    record(b'u', name, stored.as_ref())
}

pub fn role(access: &Access, name: &str) -> AuthRecord {
    record(b'r', name, access.roles.get(name).map(Arc::as_ref))
}

pub fn dump(access: &Access) -> Vec<AuthRecord> {
    let roles = access.roles.keys().map(|name| role(access, name));
    let users = access.accounts.keys().map(|name| user(access, name));
    roles.chain([state(access)]).chain(users).collect()
}

/// The records that turn one table into another.
pub fn difference(before: &Access, after: &Access) -> Vec<AuthRecord> {
    let roles = before.roles.keys().filter(|name| !after.roles.contains_key(*name));
    let users = before.accounts.keys().filter(|name| !after.accounts.contains_key(*name));
    let gone = roles.map(|name| role(after, name)).chain(users.map(|name| user(after, name)));
    gone.chain(dump(after)).collect()
}

/// The records come in key order, so every role is there before the users who hold it.
pub fn load(records: Vec<AuthRecord>) -> Result<Access, Fault> {
    let mut access = Access { revision: 1, ..Access::default() };
    for AuthRecord { key, value } in records {
        add(&mut access, &key, value.unwrap_or_default())
            .ok_or_else(|| Fault::new("the database holds an auth record that cannot be read"))?;
    }
    Ok(access)
}

fn add(access: &mut Access, key: &[u8], value: Bytes) -> Option<()> {
    let (kind, name) = key.split_first()?;
    let name = String::from_utf8(name.to_vec()).ok()?;
    match kind {
        b's' => {
            let AuthState { enabled, revision, passwords_are_stale } =
                AuthState::decode(value).ok()?;
            *access = Access { enabled, revision, passwords_are_stale, ..std::mem::take(access) };
        }
        b'r' => drop(access.roles.insert(name, Arc::new(Role::decode(value).ok()?))),
        b'u' => {
            let StoredUser { user, password_revision } = StoredUser::decode(value).ok()?;
            access
                .accounts
                .insert(name, Arc::new(Account::new(user?, password_revision, &access.roles)));
        }
        _ => return None,
    }
    Some(())
}
