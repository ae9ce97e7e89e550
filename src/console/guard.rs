//! Keeps other sites and other users of the machine out.
//!
//! The token is in the fragment of the printed address, which a browser never sends. The page keeps it in its
//! origin's storage, and puts it in a header. A cookie would not do, since it goes to every port of a host.

use std::net::IpAddr;

use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use http::header::{AUTHORIZATION, HOST, ORIGIN};
use http::uri::Authority;
use http::{HeaderValue, Method, Request, StatusCode};
use tonic::Status;

use crate::api::json_refusal;
use crate::config::Url;

pub const API_PATH: &str = "/api/";

/// With Trusted Types on and no policy allowed, a script cannot turn a string into markup even by mistake.
const POLICY: [(&str, &str); 6] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "same-origin"),
    ("cache-control", "no-store"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
];

pub fn with_policy(mut response: Response) -> Response {
    for (name, value) in POLICY {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

#[derive(Clone)]
pub struct RequestGuard {
    url: Url,
    token: String,
}

impl RequestGuard {
    pub fn new(url: &Url) -> Self {
        Self { url: url.clone(), token: BASE64_URL_SAFE_NO_PAD.encode(rand::random::<[u8; 24]>()) }
    }

    pub fn address(&self) -> String {
        format!("{}/#token={}", self.url, self.token)
    }

    /// The refusal, if there is one. The pages' own files hold no data, and need no token.
    pub fn check<B>(&self, request: &Request<B>) -> Option<Response> {
        let header = |name| request.headers().get(name).map(HeaderValue::as_bytes);
        let host =
            request.uri().authority().cloned().or_else(|| Authority::try_from(header(HOST)?).ok());
        // Another site's name may resolve to this address, but that site has no certificate here.
        let Some(host) = host.filter(|host| self.url.tls || is_loopback(host.host())) else {
            return Some(
                (
                    StatusCode::MISDIRECTED_REQUEST,
                    "The console answers only as localhost or a loopback address.\n",
                )
                    .into_response(),
            );
        };
        let own_origin = format!("{}://{host}", if self.url.tls { "https" } else { "http" });
        if header(ORIGIN).is_some_and(|origin| origin != own_origin.as_bytes()) {
            return Some(
                (StatusCode::FORBIDDEN, "The console answers only its own pages.\n")
                    .into_response(),
            );
        }
        let is_api = request.uri().path().starts_with(API_PATH);
        let token = header(AUTHORIZATION)
            .and_then(|value| value.strip_prefix(b"Bearer "))
            .unwrap_or_default();
        if is_api
            && aws_lc_rs::constant_time::verify_slices_are_equal(token, self.token.as_bytes())
                .is_err()
        {
            return Some(json_refusal(&Status::unauthenticated(
                "Open the whole address that `quorate console` printed. Its token changes with each start.",
            )));
        }
        let is_allowed =
            if is_api { request.method() == Method::POST } else { request.method().is_safe() };
        (!is_allowed).then(|| StatusCode::METHOD_NOT_ALLOWED.into_response())
    }
}

/// On any port, so that an SSH tunnel works.
fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost")
        || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_needs_this_host_this_origin_and_the_token() {
        let guard = RequestGuard::new(&Url::new("http://127.0.0.1:8080").unwrap());
        let token = &*format!("Bearer {}", guard.token);
        for (host, origin, token, refusal) in [
            ("127.0.0.1:8080", "http://127.0.0.1:8080", token, None),
            ("localhost:9000", "http://localhost:9000", token, None),
            ("[::1]:8080", "http://[::1]:8080", token, None),
            ("localhost.example.com:8080", "http://localhost.example.com:8080", token, Some(421)),
            ("", "http://", token, Some(421)),
            ("127.0.0.1:8080", "http://127.0.0.1:8081", token, Some(403)),
            ("127.0.0.1:8080", "null", token, Some(403)),
            ("127.0.0.1:8080", "http://127.0.0.1:8080", &token[..token.len() - 1], Some(401)),
            ("127.0.0.1:8080", "http://127.0.0.1:8080", "", Some(401)),
        ] {
            let request = Request::post("/api/session")
                .header(HOST, host)
                .header(ORIGIN, origin)
                .header(AUTHORIZATION, token);
            assert_eq!(
                guard.check(&request.body(()).unwrap()).map(|response| response.status().as_u16()),
                refusal,
                "{host} {origin}"
            );
        }
    }
}
