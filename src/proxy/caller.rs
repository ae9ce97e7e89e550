//! What the proxy passes on of a call that it makes anew on a client's behalf.

use tonic::Request;
use tonic::metadata::{AsciiMetadataValue, MetadataMap};

use crate::rpc::PROXIED_CONNECTION;
use crate::telemetry::Parent;

const PASSED_ON: [&str; 6] = [
    "traceparent",
    "tracestate",
    "hasleader",
    "client-api-version",
    "grpc-timeout",
    PROXIED_CONNECTION,
];

/// All that a member knows a client of the proxy by. Only calls with equal tokens share anything.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct AuthToken(Option<AsciiMetadataValue>);

#[derive(Clone, Default)]
pub struct CallMetadata {
    pub token: AuthToken,
    metadata: MetadataMap,
}

impl AuthToken {
    /// A call for all who hold this token. A member without a leader refuses it, and is left.
    pub fn request<T>(&self, message: T) -> Request<T> {
        let mut caller = CallMetadata { token: self.clone(), metadata: MetadataMap::new() };
        caller.metadata.insert("hasleader", AsciiMetadataValue::from_static("true"));
        caller.request(message)
    }

    pub fn bytes(&self) -> usize {
        self.0.as_ref().map_or(0, AsciiMetadataValue::len)
    }
}

impl CallMetadata {
    pub fn open<T>(request: Request<T>) -> (Self, T) {
        let (given, _, message) = request.into_parts();
        let (token, mut metadata) =
            (given.get("token").or(given.get("authorization")), MetadataMap::new());
        for name in PASSED_ON {
            given
                .get(name)
                .into_iter()
                .for_each(|value| drop(metadata.insert(name, value.clone())));
        }
        (Self { token: AuthToken(token.cloned()), metadata }, message)
    }

    pub fn request<T>(&self, message: T) -> Request<T> {
        let mut metadata = self.metadata.clone();
        self.token.0.iter().for_each(|token| drop(metadata.insert("token", token.clone())));
        Request::from_parts(metadata, Default::default(), message)
    }

    pub fn needs_leader(&self) -> bool {
        self.metadata.get("hasleader").is_some_and(|value| value == "true")
    }

    /// Whether the client has asked for its call to be traced.
    pub fn is_traced(&self) -> bool {
        Parent::of(self.metadata.as_ref()).trace().is_sampled()
    }
}
