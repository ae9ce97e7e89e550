//! Logins and tokens. This runs on the thread of the call, against the published table, so that no
//! request waits for the auth store's mailbox.
//!
//! A JWT proves itself. A simple token is `SECRET.INDEX`, and every member must know of it:
//!
//! ```text
//! log_in("ops", password)  bcrypt agrees; a secret is drawn
//! the API proposes         Login { "ops", SHA-256 of the secret }
//! every member applies it  and keeps the digest in its Tokens; say that this was entry 41
//! the client gets          "SECRET.41"; a member that has applied less catches up before it refuses
//! ```

use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};
use base64::prelude::*;
use quorate_model::access::Access;
use quorate_model::{Caller, Error, LogIndex};
use quorate_proto::quorate::{AuthChange, Login, auth_change, command};
use quorate_runtime::Clock;
use quorate_runtime::fairness::ShareId;
use rand::distr::{Alphanumeric, SampleString};
use tokio::sync::watch;

use crate::jwt::Jwt;
use crate::passwords::Passwords;
use crate::tokens::Tokens;

/// About 140 bits.
const SECRET_CHARS: usize = 24;

pub struct Authenticator {
    pub passwords: Passwords,
    pub tokens: Arc<Tokens>,
    /// Simple tokens are used if there is none.
    pub jwt: Option<Jwt>,
    pub access: watch::Receiver<Arc<Access>>,
    pub clock: Clock,
}

pub enum Issued {
    Jwt(String),
    /// It is good once the command has been applied.
    Simple(TokenSecret, Box<command::Kind>),
}

pub struct TokenSecret(String);

impl TokenSecret {
    pub fn token(self, applied: LogIndex) -> String {
        format!("{}.{applied}", self.0)
    }
}

impl Authenticator {
    /// In base64, as the API carries a hash.
    pub async fn hash_password(&self, password: String) -> Result<String, Error> {
        Ok(BASE64_STANDARD.encode(self.passwords.hash(password).await?))
    }

    /// Trades a password for a token. The caller has passed a read barrier.
    pub async fn log_in(
        &self,
        user: String,
        password: &str,
        connection: ShareId,
    ) -> Result<Issued, Error> {
        let access = self.access.borrow().clone();
        if !access.enabled {
            return Err(Error::AuthNotEnabled);
        }
        let account = access.accounts.get(&user).ok_or(Error::AuthFailed)?;
        if !account.has_password() {
            return Err(Error::NoPasswordUser);
        }
        self.passwords.verify((&user, connection), password, account.user.password.clone()).await?;
        self.issue(user, account.password_revision)
    }

    /// For a user whose password has been checked. It may have changed meanwhile, and for a simple
    /// token that is checked at apply.
    pub fn issue(&self, user: String, password_revision: u64) -> Result<Issued, Error> {
        if let Some(jwt) = &self.jwt {
            let latest = self.access.borrow().clone();
            let account = latest.accounts.get(&user);
            account
                .filter(|a| a.password_revision == password_revision)
                .ok_or(Error::AuthFailed)?;
            return jwt.issue(user, latest.revision).map(Issued::Jwt);
        }
        #[expect(clippy::disallowed_methods, reason = "no seed may predict a secret")]
        let secret = Alphanumeric.sample_string(&mut rand::rng(), SECRET_CHARS);
        let token_digest = digest(&SHA256, secret.as_bytes()).as_ref().to_vec().into();
        let kind = Some(auth_change::Kind::Login(Login { user, password_revision, token_digest }));
        Ok(Issued::Simple(TokenSecret(secret), command::Kind::Auth(AuthChange { kind }).into()))
    }

    /// The entry that this member must have applied to know the token.
    pub fn known_from(&self, token: &str) -> Option<LogIndex> {
        split(token).filter(|_| self.jwt.is_none()).map(|(_, index)| index)
    }

    pub fn bearer_of(&self, token: &str) -> Option<Caller> {
        if let Some(jwt) = &self.jwt {
            return jwt.verify(token);
        }
        let digest = digest(&SHA256, split(token)?.0.as_bytes());
        let name = self.tokens.redeem(digest.as_ref(), &self.access.borrow(), self.clock.now())?;
        Some(Caller::User { name, jwt_revision: None })
    }
}

fn split(simple_token: &str) -> Option<(&str, LogIndex)> {
    let (secret, index) = simple_token.split_once('.')?;
    Some((secret, LogIndex(index.parse().ok()?)))
}
