//! The permission table that the auth store publishes, and what each operation needs of it.
//!
//! A user's roles merge into one set of readable keys and one of writable keys, so grants of `[a, b)` and
//! `[b, c)` together allow a range over `[a, c)`. A write that returns previous values needs both sets.
//! A transaction needs all that its comparisons and both its branches need, whichever branch runs.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use quorate_proto::authpb::{Role, User, permission::Type};
use quorate_proto::etcdserverpb::{self as pb, request_op::Request};
use quorate_proto::quorate::Cluster;
use quorate_proto::quorate::command::Kind;
use quorate_proto::quoratepb::{Limit, LimitKind};

use crate::{Caller, Error, KeyRange, KeySet};

/// The name of the user who must exist, and of the role that may do everything.
pub const ROOT: &str = "root";

#[derive(Clone, Default)]
pub struct Access {
    pub enabled: bool,
    /// Rises with every change to users and roles.
    pub revision: u64,
    /// A standby has this revision's users and roles, and an earlier one's password hashes.
    pub passwords_are_stale: bool,
    pub accounts: BTreeMap<String, Arc<Account>>,
    pub roles: BTreeMap<String, Arc<Role>>,
}

/// A user with its roles. Its keys are worked out when first asked for, not at every change.
pub struct Account {
    pub user: User,
    /// The auth revision at which the user was added or its password last changed.
    pub password_revision: u64,
    roles: Vec<Arc<Role>>,
    readable: OnceLock<KeySet>,
    writable: OnceLock<KeySet>,
}

impl Account {
    pub fn new(user: User, password_revision: u64, roles: &BTreeMap<String, Arc<Role>>) -> Self {
        let roles = user.roles.iter().filter_map(|name| roles.get(name)).cloned().collect();
        Self {
            user,
            password_revision,
            roles,
            readable: OnceLock::new(),
            writable: OnceLock::new(),
        }
    }

    pub fn has_role(&self, name: &str) -> bool {
        self.user.roles.binary_search_by(|held| held.as_str().cmp(name)).is_ok()
    }

    /// Its own and its roles', all of which hold. Root has none.
    pub fn limits<'c>(&self, cluster: &'c Cluster) -> impl Iterator<Item = &'c Limit> {
        let roles = self.user.roles.iter().map(|role| (LimitKind::Role, role.as_bytes()));
        let all = [(LimitKind::User, &self.user.name[..])].into_iter().chain(roles);
        let limits = all
            .filter_map(|(kind, name)| Some(&cluster.limits[cluster.find_limit(kind, name).ok()?]));
        limits.filter(|_| !self.has_role(ROOT))
    }

    pub fn has_password(&self) -> bool {
        !self.user.options.is_some_and(|options| options.no_password)
    }

    pub fn readable(&self) -> &KeySet {
        self.readable.get_or_init(|| self.keys(Type::Read))
    }

    pub fn writable(&self) -> &KeySet {
        self.writable.get_or_init(|| self.keys(Type::Write))
    }

    fn keys(&self, kind: Type) -> KeySet {
        let permissions = self.roles.iter().flat_map(|role| &role.key_permission);
        let granting =
            permissions.filter(|p| [kind as i32, Type::Readwrite as i32].contains(&p.perm_type));
        granting.map(|permission| KeyRange::new(&permission.key, &permission.range_end)).collect()
    }

    fn put(&self, put: &pb::PutRequest) -> Result<(), Error> {
        self.change(&KeyRange::Single(put.key.clone()), put.prev_kv)
    }

    fn delete(&self, delete: &pb::DeleteRangeRequest) -> Result<(), Error> {
        self.change(&KeyRange::new(&delete.key, &delete.range_end), delete.prev_kv)
    }

    fn change(&self, range: &KeyRange, reads: bool) -> Result<(), Error> {
        permit(self.writable().covers(range) && (!reads || self.readable().covers(range)))
    }

    fn read(&self, key: &Bytes, range_end: &Bytes) -> Result<(), Error> {
        permit(self.readable().covers(&KeyRange::new(key, range_end)))
    }

    fn txn(&self, txn: &pb::TxnRequest) -> Result<(), Error> {
        txn.compare.iter().try_for_each(|compare| self.read(&compare.key, &compare.range_end))?;
        txn.success.iter().chain(&txn.failure).try_for_each(|op| match &op.request {
            Some(Request::RequestRange(range)) => self.read(&range.key, &range.range_end),
            Some(Request::RequestPut(put)) => self.put(put),
            Some(Request::RequestDeleteRange(delete)) => self.delete(delete),
            Some(Request::RequestTxn(nested)) => self.txn(nested),
            None => Err(Error::PermissionDenied),
        })
    }
}

fn permit(permitted: bool) -> Result<(), Error> {
    if permitted { Ok(()) } else { Err(Error::PermissionDenied) }
}

impl Access {
    /// Rises with every change. Turning authentication on is the one that keeps the revision.
    pub fn version(&self) -> (u64, bool) {
        (self.revision, self.enabled)
    }

    /// The caller's name, or `None` if nothing is to be checked.
    fn name<'c>(&self, caller: &'c Caller) -> Result<Option<&'c str>, Error> {
        match caller {
            _ if !self.enabled => Ok(None),
            Caller::Internal => Ok(None),
            Caller::Anonymous => Err(Error::UserEmpty),
            Caller::Rejected => Err(Error::InvalidToken),
            Caller::User { name, .. } => Ok(Some(name)),
        }
    }

    /// As [`Self::name`], and a JWT must be younger than its user's password.
    fn proven_name<'c>(&self, caller: &'c Caller) -> Result<Option<&'c str>, Error> {
        let name = self.name(caller)?;
        if let (Some(name), Caller::User { jwt_revision: Some(issued), .. }) = (name, caller)
            && self.accounts.get(name).map_or(self.revision, |a| a.password_revision) > *issued
        {
            return Err(Error::OldAuthRevision);
        }
        Ok(name)
    }

    /// Anyone with a valid token or certificate.
    pub fn user(&self, caller: &Caller) -> Result<(), Error> {
        self.proven_name(caller).map(drop)
    }

    pub fn root(&self, caller: &Caller) -> Result<(), Error> {
        self.root_or(caller, |_, _| false)
    }

    /// Root, or a user whom `also` accepts by name and account.
    pub fn root_or(
        &self,
        caller: &Caller,
        also: impl Fn(&str, &Account) -> bool,
    ) -> Result<(), Error> {
        let Some(name) = self.proven_name(caller)? else { return Ok(()) };
        let unknown =
            if name == crate::NAMELESS_USER { Error::UserEmpty } else { Error::UserNotFound };
        let account = self.accounts.get(name).ok_or(unknown)?;
        permit(account.has_role(ROOT) || also(name, account))
    }

    /// The account that bounds the caller's keys, or `None` if it may have any.
    fn bounds(&self, caller: &Caller) -> Result<Option<&Arc<Account>>, Error> {
        let Some(name) = self.name(caller)? else { return Ok(None) };
        let account = self.accounts.get(name).ok_or(Error::PermissionDenied)?;
        Ok(Some(account).filter(|account| !account.has_role(ROOT)))
    }

    /// As [`Self::bounds`]. As in etcd, any change to users or roles ends a JWT's use for keys.
    pub fn keys(&self, caller: &Caller) -> Result<Option<&Arc<Account>>, Error> {
        match caller {
            Caller::User { jwt_revision: Some(issued), .. }
                if self.enabled && *issued < self.revision =>
            {
                Err(if *issued == 0 { Error::UserEmpty } else { Error::OldAuthRevision })
            }
            _ => self.bounds(caller),
        }
    }

    /// As [`Self::bounds`], for the keys that a lease holds. A caller without an account has none.
    pub fn limited(&self, caller: &Caller) -> Option<Arc<Account>> {
        let nobody = || Arc::new(Account::new(User::default(), 0, &self.roles));
        self.bounds(caller).map_or_else(|_| Some(nobody()), |account| account.cloned())
    }

    /// As [`Self::limited`], for a caller with a valid token or certificate.
    pub fn limited_user(&self, caller: &Caller) -> Result<Option<Arc<Account>>, Error> {
        self.user(caller).map(|()| self.limited(caller))
    }

    pub fn read(&self, caller: &Caller, range: &KeyRange) -> Result<(), Error> {
        permit(self.keys(caller)?.is_none_or(|account| account.readable().covers(range)))
    }

    /// For a watch that is open already: only the permission counts, not the token's age.
    pub fn go_on_reading(&self, caller: &Caller, range: &KeyRange) -> Result<(), Error> {
        permit(self.bounds(caller)?.is_none_or(|account| account.readable().covers(range)))
    }

    /// For a list of keys that the caller did not name, such as those of a lease.
    pub fn read_keys(&self, caller: &Caller, keys: &[Bytes]) -> Result<(), Error> {
        self.user(caller)?;
        keys.iter().try_for_each(|key| self.go_on_reading(caller, &KeyRange::Single(key.clone())))
    }

    pub fn txn(&self, caller: &Caller, txn: &pb::TxnRequest) -> Result<(), Error> {
        self.keys(caller)?.map_or(Ok(()), |account| account.txn(txn))
    }

    /// All that a command needs but the keys of its leases, which only the store knows.
    pub fn command(&self, caller: &Caller, command: &Kind) -> Result<(), Error> {
        match command {
            Kind::Put(put) => self.keys(caller)?.map_or(Ok(()), |account| account.put(put)),
            Kind::DeleteRange(delete) => {
                self.keys(caller)?.map_or(Ok(()), |account| account.delete(delete))
            }
            Kind::Txn(txn) => self.txn(caller, txn),
            Kind::LeaseGrant(_) | Kind::LeaseRevoke(_) => self.user(caller),
            Kind::Auth(_) if command.is_for_the_primary() => self.root(caller),
            Kind::Compact(_) | Kind::Alarm(_) | Kind::SetLimit(_) | Kind::RemoveLimit(_) => {
                self.root(caller)
            }
            // Raft has acted on it by now, so the leader asked for root before it proposed.
            Kind::Members(_) => Ok(()),
            Kind::Auth(_)
            | Kind::LeaseExpire(_)
            | Kind::LeaseCheckpoints(_)
            | Kind::Publish(_)
            | Kind::FeatureLevel(_)
            | Kind::Archived(_)
            | Kind::QuotaCount(_)
            | Kind::Standby(_)
            | Kind::SourceChange(_)
            | Kind::Digest(_) => permit(*caller == Caller::Internal),
        }
    }
}
