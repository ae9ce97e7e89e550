//! Who a caller is.

use std::sync::Arc;

use http::{HeaderValue, Request};
use quorate_auth_store::Authenticator;
use quorate_messages::Envelope;
use quorate_model::Caller;
use quorate_runtime::fairness::{Contention, Share};

use super::linearizer::Linearizer;
use super::shares::Shares;
use crate::net::tls::TlsSession;
use crate::rpc::PROXIED_CONNECTION;

/// What a call has brought to show who it is. Nothing else that a client sends can name a caller.
#[derive(Clone)]
pub struct Credentials {
    token: Option<HeaderValue>,
    common_name: Option<Arc<str>>,
    connection: Share,
    proxied_connection: Option<HeaderValue>,
}

impl Credentials {
    pub fn of<B>(request: &Request<B>) -> Self {
        let token =
            request.headers().get("token").or(request.headers().get("authorization")).cloned();
        let common_name = request
            .extensions()
            .get::<TlsSession>()
            .and_then(|session| session.common_name.clone());
        let connection = request.extensions().get().cloned().unwrap_or_default();
        let proxied_connection = request.headers().get(PROXIED_CONNECTION).cloned();
        Self { token, common_name, connection, proxied_connection }
    }
}

pub struct Callers {
    pub authenticator: Arc<Authenticator>,
    pub linearizer: Arc<Linearizer>,
    pub shares: Arc<Shares>,
    pub contention: Arc<Contention>,
    /// Whether a certificate's common name is taken for a user's.
    pub client_cert_auth: bool,
}

impl Callers {
    /// Names the envelope's caller, and its share. A token takes precedence over a certificate.
    pub async fn identify(&self, credentials: &Credentials, envelope: Envelope) -> Envelope {
        let caller = match (&credentials.token, &credentials.common_name) {
            (Some(token), _) => {
                let token = token.to_str().unwrap_or_default();
                let token = token.strip_prefix("Bearer ").unwrap_or(token);
                self.bearer_of(token, &envelope).await.unwrap_or(Caller::Rejected)
            }
            (None, Some(name)) if self.client_cert_auth => {
                let name = if name.is_empty() { quorate_model::NAMELESS_USER } else { name };
                Caller::User { name: name.to_owned(), jwt_revision: None }
            }
            (None, _) => Caller::Anonymous,
        };
        let share = self.shares.of(
            &caller,
            &credentials.connection,
            credentials.proxied_connection.as_ref(),
        );
        self.contention.note_call(&share, self.contention.now());
        Envelope { caller, share, ..envelope }
    }

    async fn bearer_of(&self, token: &str, envelope: &Envelope) -> Option<Caller> {
        let known_from = self.authenticator.known_from(token);
        if known_from.is_some_and(|index| !self.linearizer.has_applied(index)) {
            Box::pin(self.linearizer.linearize_locally(envelope)).await.ok()?;
        }
        self.authenticator.bearer_of(token)
    }
}
