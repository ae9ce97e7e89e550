//! A standby's copy of its source's users and roles.
//!
//! A change arrives twice. The rights come at once, through calls that return no password hash, and the
//! hashes follow with the next snapshot. A token ends when its user's hash turns out to have changed.

use std::sync::Arc;

use quorate_model::access::{Access, Account};
use quorate_proto::authpb::User;
use quorate_proto::quorate::AuthTable;

/// `None` if the table is older than `current`, or adds nothing to it.
pub fn merge(current: &Access, table: AuthTable) -> Option<Access> {
    let AuthTable { enabled, revision, users, roles, has_passwords } = table;
    if ((revision, enabled), has_passwords) <= (current.version(), !current.passwords_are_stale) {
        return None;
    }
    let keeps_passwords = revision == current.revision && !current.passwords_are_stale;
    let passwords_are_stale = !has_passwords && !keeps_passwords;
    let mut access = Access { enabled, revision, passwords_are_stale, ..Access::default() };
    for mut role in roles {
        role.key_permission.sort_by(|a, b| a.key.cmp(&b.key));
        access.roles.insert(String::from_utf8_lossy(&role.name).into(), Arc::new(role));
    }
    for mut user in users {
        user.roles.sort();
        let name = String::from_utf8_lossy(&user.name).into_owned();
        let (user, password_revision) = match current.accounts.get(&name) {
            Some(known) if !has_passwords => {
                (User { roles: user.roles, ..known.user.clone() }, known.password_revision)
            }
            Some(known) if known.user.password == user.password => (user, known.password_revision),
            _ => (user, revision),
        };
        access
            .accounts
            .insert(name, Arc::new(Account::new(user, password_revision, &access.roles)));
    }
    Some(access)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table(revision: u64, enabled: bool, hashes: Option<[&'static str; 2]>) -> AuthTable {
        let users = ["a", "b"].into_iter().zip(hashes.unwrap_or_default());
        let user = |(name, hash): (&'static str, &'static str)| User {
            name: name.into(),
            password: hash.into(),
            ..Default::default()
        };
        let (users, has_passwords) = (users.map(user).collect(), hashes.is_some());
        AuthTable { enabled, revision, users, roles: Vec::new(), has_passwords }
    }

    #[test]
    fn hashes_follow_rights_and_end_only_the_tokens_of_users_whose_password_changed() {
        let seeded = merge(&Access::default(), table(5, false, Some(["1", "2"]))).unwrap();
        let enabled = merge(&seeded, table(5, true, None)).unwrap();
        assert!(enabled.enabled && !enabled.passwords_are_stale);
        assert!(merge(&enabled, table(5, false, Some(["1", "2"]))).is_none());

        let rights = merge(&enabled, table(6, true, None)).unwrap();
        assert!(rights.passwords_are_stale);
        assert_eq!(rights.accounts["b"].user.password, "2");
        assert!(merge(&rights, table(5, true, Some(["1", "2"]))).is_none());

        let whole = merge(&rights, table(6, true, Some(["1", "3"]))).unwrap();
        assert!(!whole.passwords_are_stale);
        assert_eq!(["a", "b"].map(|name| whole.accounts[name].password_revision), [5, 6]);
    }
}
