//! The auth store as a state machine: a change goes in, and records and a new table come out.

use std::sync::Arc;

use base64::prelude::*;
use bytes::Bytes;
use quorate_messages::auth::{AuthRecord, AuthRequest, AuthSettled};
use quorate_model::access::{Access, Account, ROOT};
use quorate_model::{Error, KeyRange};
use quorate_proto::authpb::{Permission, Role, User};
use quorate_proto::etcdserverpb as pb;
use quorate_proto::quorate::auth_change::Kind;
use quorate_proto::quorate::{AuthTable, Login};
use quorate_runtime::{Fault, Time};

use crate::{Tokens, copied, records};

pub struct Core {
    access: Arc<Access>,
    tokens: Arc<Tokens>,
}

impl Core {
    pub fn open(records: Vec<AuthRecord>, tokens: Arc<Tokens>) -> Result<Self, Fault> {
        Ok(Self { access: Arc::new(records::load(records)?), tokens })
    }

    pub fn access(&self) -> &Arc<Access> {
        &self.access
    }

    pub fn tick(&self, now: Time) {
        self.tokens.forget_expired(now);
    }

    pub fn settle(&mut self, request: AuthRequest, now: Time) -> Result<AuthSettled, Fault> {
        let records = match request {
            AuthRequest::Change(Kind::Login(login), _) => {
                self.login(login, now).map(|()| Vec::new())
            }
            AuthRequest::Change(Kind::Replace(table), _) => Ok(self.replace(table)),
            AuthRequest::Change(change, _) => self.change(change),
            AuthRequest::Restore(records) => {
                self.access = Arc::new(records::load(records)?);
                // Authentication may have been off in between.
                self.tokens.clear();
                Ok(Vec::new())
            }
        };
        Ok(AuthSettled { records, access: self.access.clone() })
    }

    /// The password was checked before the proposal, and may have changed since.
    fn login(&self, login: Login, now: Time) -> Result<(), Error> {
        if !self.access.enabled {
            return Err(Error::AuthNotEnabled);
        }
        let account = self.access.accounts.get(&login.user);
        account
            .filter(|a| a.password_revision == login.password_revision)
            .ok_or(Error::AuthFailed)?;
        self.tokens.add(login, now);
        Ok(())
    }

    /// Takes the users and roles of a standby's source.
    fn replace(&mut self, table: AuthTable) -> Vec<AuthRecord> {
        let Some(access) = copied::merge(&self.access, table) else { return Vec::new() };
        if !access.enabled {
            self.tokens.clear();
        }
        let before = std::mem::replace(&mut self.access, Arc::new(access));
        records::difference(&before, &self.access)
    }

    /// Works on a copy, so a refusal leaves no trace.
    fn change(&mut self, change: Kind) -> Result<Vec<AuthRecord>, Error> {
        // As in etcd, turning authentication on is the one change that keeps the revision.
        let revision = self.access.revision + u64::from(!matches!(change, Kind::Enable(_)));
        let mut draft =
            Draft { access: Access { revision, ..(*self.access).clone() }, records: Vec::new() };
        draft.apply(change)?;
        if draft.records.is_empty() && draft.access.enabled == self.access.enabled {
            return Ok(Vec::new());
        }
        if !draft.access.enabled {
            self.tokens.clear();
        }
        draft.records.push(records::state(&draft.access));
        self.access = Arc::new(draft.access);
        Ok(draft.records)
    }
}

struct Draft {
    access: Access,
    records: Vec<AuthRecord>,
}

fn refuse_if(condition: bool, error: Error) -> Result<(), Error> {
    if condition { Err(error) } else { Ok(()) }
}

fn password_hash(encoded: &str) -> Result<Bytes, Error> {
    BASE64_STANDARD.decode(encoded).map(Bytes::from).map_err(|_| Error::NoPasswordUser)
}

impl Draft {
    fn apply(&mut self, change: Kind) -> Result<(), Error> {
        match change {
            Kind::Enable(_) => {
                let root = self.access.accounts.get(ROOT).ok_or(Error::RootUserMissing)?;
                refuse_if(!root.has_role(ROOT), Error::RootRoleMissing)?;
                self.access.enabled = true;
            }
            Kind::Disable(_) => self.access.enabled = false,
            Kind::UserAdd(request) => self.add_user(request)?,
            Kind::UserDelete(pb::AuthUserDeleteRequest { name }) => {
                self.protect_root(name == ROOT)?;
                self.access.accounts.remove(&name).ok_or(Error::UserNotFound)?;
                self.records.push(records::user(&self.access, &name));
            }
            Kind::UserChangePassword(request) => {
                let account = self.account(&request.name)?;
                let hash = account.has_password().then(|| password_hash(&request.hashed_password));
                let user = User {
                    password: hash.transpose()?.unwrap_or_default(),
                    ..account.user.clone()
                };
                self.set_user(&request.name, user, self.access.revision);
            }
            Kind::UserGrantRole(pb::AuthUserGrantRoleRequest { user, role }) => {
                let account = self.account(&user)?;
                refuse_if(
                    role != ROOT && !self.access.roles.contains_key(&role),
                    Error::RoleNotFound,
                )?;
                if let Err(place) = account.user.roles.binary_search(&role) {
                    self.set_roles(&user, &account, |roles| roles.insert(place, role));
                }
            }
            Kind::UserRevokeRole(pb::AuthUserRevokeRoleRequest { name, role }) => {
                self.protect_root(name == ROOT && role == ROOT)?;
                let account = self.account(&name)?;
                refuse_if(!account.has_role(&role), Error::RoleNotGranted)?;
                self.set_roles(&name, &account, |roles| roles.retain(|held| *held != role));
            }
            Kind::RoleAdd(pb::AuthRoleAddRequest { name }) => {
                refuse_if(name.is_empty(), Error::RoleEmpty)?;
                refuse_if(self.access.roles.contains_key(&name), Error::RoleExists)?;
                self.set_role(&name, Vec::new());
            }
            Kind::RoleDelete(pb::AuthRoleDeleteRequest { role }) => {
                self.protect_root(role == ROOT)?;
                self.access.roles.remove(&role).ok_or(Error::RoleNotFound)?;
                self.records.push(records::role(&self.access, &role));
                for (name, account) in self.holders(&role) {
                    self.set_roles(&name, &account, |roles| roles.retain(|held| *held != role));
                }
            }
            Kind::RoleGrantPermission(request) => self.grant(&request.name, request.perm)?,
            Kind::RoleRevokePermission(pb::AuthRoleRevokePermissionRequest {
                role,
                key,
                range_end,
            }) => {
                let mut permissions = self.permissions(&role)?;
                let revoked =
                    permissions.extract_if(.., |p| p.key == key && p.range_end == range_end);
                refuse_if(revoked.count() == 0, Error::PermissionNotGranted)?;
                self.set_role(&role, permissions);
            }
            Kind::Login(_) | Kind::Replace(_) => unreachable!("these need no draft"),
        }
        Ok(())
    }

    /// While authentication is on, somebody must be able to turn it off.
    fn protect_root(&self, strikes_root: bool) -> Result<(), Error> {
        refuse_if(self.access.enabled && strikes_root, Error::InvalidAuthManagement)
    }

    fn add_user(&mut self, request: pb::AuthUserAddRequest) -> Result<(), Error> {
        refuse_if(request.name.is_empty(), Error::UserEmpty)?;
        refuse_if(self.access.accounts.contains_key(&request.name), Error::UserExists)?;
        let options = request.options.unwrap_or_default();
        let password = if options.no_password {
            Bytes::new()
        } else {
            password_hash(&request.hashed_password)?
        };
        let user = User {
            name: request.name.clone().into(),
            password,
            roles: Vec::new(),
            options: Some(options),
        };
        self.set_user(&request.name, user, self.access.revision);
        Ok(())
    }

    fn grant(&mut self, role: &str, permission: Option<Permission>) -> Result<(), Error> {
        let Permission { perm_type, key, range_end } =
            permission.ok_or(Error::PermissionNotGiven)?;
        let invalid = key.is_empty() || KeyRange::new(&key, &range_end).is_empty();
        refuse_if(invalid, Error::InvalidAuthManagement)?;
        let mut permissions = self.permissions(role)?;
        if let Some(same) =
            permissions.iter_mut().find(|p| p.key == key && p.range_end == range_end)
        {
            same.perm_type = perm_type;
        } else {
            // Copied, so that the role does not keep the log's buffers alive.
            let (key, range_end) =
                (Bytes::copy_from_slice(&key), Bytes::copy_from_slice(&range_end));
            let place = permissions.partition_point(|earlier| earlier.key <= key);
            permissions.insert(place, Permission { perm_type, key, range_end });
        }
        self.set_role(role, permissions);
        Ok(())
    }

    fn account(&self, name: &str) -> Result<Arc<Account>, Error> {
        self.access.accounts.get(name).cloned().ok_or(Error::UserNotFound)
    }

    fn permissions(&self, role: &str) -> Result<Vec<Permission>, Error> {
        Ok(self.access.roles.get(role).ok_or(Error::RoleNotFound)?.key_permission.clone())
    }

    fn holders(&self, role: &str) -> Vec<(String, Arc<Account>)> {
        let holders = self.access.accounts.iter().filter(|(_, account)| account.has_role(role));
        holders.map(|(name, account)| (name.clone(), account.clone())).collect()
    }

    fn set_user(&mut self, name: &str, user: User, password_revision: u64) {
        let account = Account::new(user, password_revision, &self.access.roles);
        self.access.accounts.insert(name.to_owned(), Arc::new(account));
        self.records.push(records::user(&self.access, name));
    }

    fn set_roles(&mut self, name: &str, account: &Account, change: impl FnOnce(&mut Vec<String>)) {
        let mut user = account.user.clone();
        change(&mut user.roles);
        self.set_user(name, user, account.password_revision);
    }

    fn set_role(&mut self, name: &str, key_permission: Vec<Permission>) {
        let role = Role { name: name.to_owned().into(), key_permission };
        self.access.roles.insert(name.to_owned(), Arc::new(role));
        self.records.push(records::role(&self.access, name));
        for (user, old) in self.holders(name) {
            let account = Account::new(old.user.clone(), old.password_revision, &self.access.roles);
            self.access.accounts.insert(user, Arc::new(account));
        }
    }
}
