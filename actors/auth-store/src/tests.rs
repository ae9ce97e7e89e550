use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use quorate_messages::auth::{AuthRecord, AuthRequest};
use quorate_model::access::Access;
use quorate_model::{Caller, Error, KeyRange};
use quorate_proto::authpb::Permission;
use quorate_proto::authpb::permission::Type;
use quorate_proto::etcdserverpb as pb;
use quorate_proto::quorate::Login;
use quorate_proto::quorate::auth_change::Kind;
use quorate_runtime::{Time, TraceContext};

use crate::{Core, Passwords, Tokens};

struct Fixture {
    core: Core,
    tokens: Arc<Tokens>,
    stored: BTreeMap<Bytes, Bytes>,
}

fn at(seconds: u64) -> Time {
    Time(Duration::from_secs(seconds))
}

fn may_read(access: &Access, jwt_revision: Option<u64>, key: &'static str) -> Result<(), Error> {
    access.read(&Caller::User { name: "app".into(), jwt_revision }, &KeyRange::Single(key.into()))
}

impl Fixture {
    /// Authentication is on, and the user `app` has the role `app`.
    fn new() -> Self {
        let tokens = Arc::new(Tokens::new(Duration::from_secs(10)));
        let mut fixture = Self {
            core: Core::open(Vec::new(), tokens.clone()).unwrap(),
            tokens,
            stored: [].into(),
        };
        for name in ["root", "app"] {
            fixture
                .apply(Kind::UserAdd(pb::AuthUserAddRequest {
                    name: name.into(),
                    ..Default::default()
                }))
                .unwrap();
            fixture.apply(Kind::RoleAdd(pb::AuthRoleAddRequest { name: name.into() })).unwrap();
            fixture
                .apply(Kind::UserGrantRole(pb::AuthUserGrantRoleRequest {
                    user: name.into(),
                    role: name.into(),
                }))
                .unwrap();
        }
        fixture.apply(Kind::Enable(pb::AuthEnableRequest {})).unwrap();
        fixture
    }

    fn apply(&mut self, change: Kind) -> Result<(), Error> {
        let settled =
            self.core.settle(AuthRequest::Change(change, TraceContext::NONE), at(0)).unwrap();
        for AuthRecord { key, value } in settled.records? {
            match value {
                Some(value) => self.stored.insert(key, value),
                None => self.stored.remove(&key),
            };
        }
        Ok(())
    }

    fn grant(&mut self, kind: Type, key: &'static str, range_end: &'static str) {
        let perm = Some(Permission {
            perm_type: kind as i32,
            key: key.into(),
            range_end: range_end.into(),
        });
        self.apply(Kind::RoleGrantPermission(pb::AuthRoleGrantPermissionRequest {
            name: "app".into(),
            perm,
        }))
        .unwrap();
    }

    fn login(&mut self, password_revision: u64) -> Result<(), Error> {
        self.apply(Kind::Login(Login {
            user: "app".into(),
            password_revision,
            token_digest: "t".into(),
        }))
    }

    fn change_password(&mut self, name: &str) {
        let request = pb::AuthUserChangePasswordRequest { name: name.into(), ..Default::default() };
        self.apply(Kind::UserChangePassword(request)).unwrap();
    }

    fn is_valid(&self, seconds: u64) -> bool {
        self.tokens.redeem(b"t", self.core.access(), at(seconds)).is_some()
    }
}

#[test]
fn the_records_bring_back_the_same_permissions() {
    let mut fixture = Fixture::new();
    fixture.grant(Type::Read, "a", "c");
    let records = fixture
        .stored
        .iter()
        .map(|(key, value)| AuthRecord { key: key.clone(), value: Some(value.clone()) });
    let restarted = Core::open(records.collect(), fixture.tokens.clone()).unwrap();
    for access in [fixture.core.access(), restarted.access()] {
        assert_eq!((access.enabled, access.revision), (true, 8));
        assert_eq!(
            ["b", "c"].map(|key| may_read(access, None, key)),
            [Ok(()), Err(Error::PermissionDenied)]
        );
    }
}

#[test]
fn granting_a_range_again_replaces_its_permission_even_when_another_shares_its_start() {
    let mut fixture = Fixture::new();
    fixture.grant(Type::Write, "a", "");
    fixture.grant(Type::Readwrite, "a", "c");
    fixture.grant(Type::Write, "a", "c");
    assert_eq!(may_read(fixture.core.access(), None, "b"), Err(Error::PermissionDenied));
}

#[test]
fn a_token_lives_while_it_is_used() {
    let mut fixture = Fixture::new();
    fixture.login(5).unwrap();
    assert_eq!([9, 18, 27, 37].map(|seconds| fixture.is_valid(seconds)), [true, true, true, false]);
}

#[test]
fn a_new_password_voids_tokens_and_logins_that_were_under_way() {
    let mut fixture = Fixture::new();
    fixture.login(5).unwrap();
    fixture.change_password("app");
    assert!(!fixture.is_valid(0));
    assert_eq!(fixture.login(5), Err(Error::AuthFailed));
}

#[test]
fn a_jwt_from_before_a_new_password_administers_nothing() {
    let mut fixture = Fixture::new();
    let root =
        Caller::User { name: "root".into(), jwt_revision: Some(fixture.core.access().revision) };
    fixture.grant(Type::Read, "a", "");
    assert_eq!(fixture.core.access().root(&root), Ok(()));
    assert_eq!(may_read(fixture.core.access(), Some(7), "a"), Err(Error::OldAuthRevision));

    fixture.change_password("root");
    assert_eq!(fixture.core.access().root(&root), Err(Error::OldAuthRevision));
}

#[tokio::test]
async fn a_password_matches_only_its_own_hash() {
    let passwords = Passwords::start(4, 1).unwrap();
    let longest = "p".repeat(72);
    let hash = Bytes::from(passwords.hash(longest.clone()).await.unwrap());
    assert_eq!(passwords.verify(Default::default(), &longest, hash.clone()).await, Ok(()));
    assert_eq!(
        passwords.verify(Default::default(), &longest[1..], hash).await,
        Err(Error::AuthFailed)
    );
    assert_eq!(
        passwords.verify(Default::default(), "", Bytes::new()).await,
        Err(Error::AuthFailed)
    );
    assert_eq!(passwords.hash(longest + "p").await, Err(Error::PasswordTooLong));
}

#[test]
fn logins_past_the_bound_are_refused_at_once() {
    let passwords = Passwords::start(12, 1).unwrap();
    let mut burst: Vec<_> = (0..2000).map(|_| passwords.hash("p".into())).collect();
    assert_eq!(burst.pop().unwrap().try_take(), Some(Err(Error::TooManyRequests)));
}
