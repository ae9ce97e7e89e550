//! TLS for one side of a member, its clients' or its peers', with files that can change under it.
//!
//! ```text
//! files ─▶ rustls's configs ─▶ handshake ─▶ verifier ─▶ chain: does it lead to a trusted CA?
//!                                  │            └─────▶ is it revoked? is its name allowed?
//!                                  └─▶ san, for a peer: does it come from an address that it names?
//! ```
//!
//! The files are read again before each handshake, every second, and on SIGHUP. What has changed and
//! can be used takes effect for new connections, and open ones are never disturbed. For example, a
//! tool replaces a certificate and then its key. In between the two do not match, so that is logged
//! and the old pair stays in service. Once the key is there, the new pair is used.

pub mod pem;

mod auto;
mod certificate;
mod chain;
mod files;
mod own_certificates;
mod protocol;
mod refusal;
mod san;
mod signature;
mod verifier;

use std::collections::BTreeMap;
use std::io;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use prometheus::IntGaugeVec;
use quorate_runtime::{Fault, Metrics};
use quorate_transport::Connection;
use rustls::client::Resumption;
use rustls::pki_types::ServerName;
use rustls::server::NoServerSessionStorage;
use rustls::sign::SingleCertAndKey;
use rustls::{ClientConfig, ServerConfig};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::config::{Settings, Side, TlsSettings};
use crate::net::sockets::TlsUse;
use files::TlsFiles;
use protocol::TlsProtocol;
use verifier::Verifier;

pub use certificate::CertificateNames;
pub use refusal::{NOT_TLS, explanation};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// The first byte that a TLS client sends, and no HTTP client does.
const HANDSHAKE_RECORD: u8 = 22;
const RELOAD_INTERVAL: Duration = Duration::from_secs(1);

/// A member's TLS towards its clients, and towards its peers.
#[derive(Clone)]
pub struct MemberTls {
    pub client: Arc<Tls>,
    pub peer: Arc<Tls>,
}

impl MemberTls {
    pub fn load(settings: &Settings, metrics: &Metrics) -> Result<Self, Fault> {
        let (protocol, expiry) = (TlsProtocol::new(settings).map(Arc::new), expiry_gauges(metrics));
        let load = |side| Tls::load(side, settings, &protocol, &expiry).map_err(Fault::new);
        Ok(Self { client: load(Side::Client)?, peer: load(Side::Peer)? })
    }

    /// For each file of certificates, the earliest expiry in seconds since 1970.
    pub fn expiries(&self) -> BTreeMap<PathBuf, i64> {
        let mut all = BTreeMap::new();
        for side in [&self.client, &self.peer] {
            all.extend(side.lock().0.expiries().map(|(file, at)| (file.to_owned(), at)));
        }
        all
    }

    pub async fn reload(&self) {
        self.client.current().await;
        self.peer.current().await;
    }

    pub async fn reload_periodically(self) {
        loop {
            tokio::time::sleep(RELOAD_INTERVAL).await;
            self.reload().await;
        }
    }
}

pub fn check_protocol(settings: &Settings) -> Result<(), String> {
    let is_used = settings.serves_tls(Side::Client) || settings.serves_tls(Side::Peer);
    if is_used { TlsProtocol::new(settings).map(drop) } else { Ok(()) }
}

fn expiry_gauges(metrics: &Metrics) -> IntGaugeVec {
    metrics.gauges(
        "quorate_tls_certificate_expiry_timestamp_seconds",
        "When the first of the certificates in service from a file expires.",
        &["file"],
    )
}

pub struct Tls {
    side: Side,
    settings: TlsSettings,
    protocol: Arc<TlsProtocol>,
    expiry: IntGaugeVec,
    state: Mutex<(TlsFiles, RustlsConfigs)>,
}

#[derive(Clone, Default)]
struct RustlsConfigs {
    server: Option<Arc<ServerConfig>>,
    client: Option<Arc<ClientConfig>>,
}

/// A connection has one if it came over TLS. The name is from the verified client certificate, and is
/// empty if that has none.
#[derive(Clone, Default)]
pub struct TlsSession {
    pub common_name: Option<Arc<str>>,
}

impl Tls {
    /// Settings that cannot be used stop only a side that serves with TLS. Any other starts, and
    /// dials nobody with TLS, since it would lack the CAs that it was meant to have.
    fn load(
        side: Side,
        all: &Settings,
        protocol: &Result<Arc<TlsProtocol>, String>,
        expiry: &IntGaugeVec,
    ) -> Result<Arc<Self>, String> {
        let loaded = protocol.clone().and_then(|protocol| {
            let mut settings = all.tls(side);
            if settings.auto {
                settings.pair = Some(auto::self_signed(side, all)?);
            }
            Self::with_files(side, settings, protocol, expiry.clone())
        });
        match loaded {
            Err(cause) if !all.serves_tls(side) => {
                tracing::warn!("{cause}; no {side} URL is served with TLS");
                Ok(Arc::new(Self {
                    side,
                    settings: TlsSettings::default(),
                    protocol: Arc::new(TlsProtocol::new(&Settings::default())?),
                    expiry: expiry.clone(),
                    state: Mutex::default(),
                }))
            }
            loaded => loaded,
        }
    }

    /// A proxy's side towards its clients.
    pub fn for_clients(settings: &Settings, metrics: &Metrics) -> Result<Arc<Self>, String> {
        let protocol = TlsProtocol::new(settings).map(Arc::new);
        Self::load(Side::Client, settings, &protocol, &expiry_gauges(metrics))
    }

    /// For dialling another server's client port.
    pub fn for_dialling(settings: TlsSettings) -> Result<Arc<Self>, String> {
        let protocol = Arc::new(TlsProtocol::new(&Settings::default())?);
        Self::with_files(Side::Client, settings, protocol, expiry_gauges(&Metrics::default()))
    }

    fn with_files(
        side: Side,
        settings: TlsSettings,
        protocol: Arc<TlsProtocol>,
        expiry: IntGaugeVec,
    ) -> Result<Arc<Self>, String> {
        let files = TlsFiles::load(&settings)?;
        let mut tls = Self { side, settings, protocol, expiry, state: Mutex::default() };
        let configs = tls.configs(&files).map_err(|error| format!("cannot set up TLS: {error}"))?;
        tls.state = Mutex::new((files, configs));
        Ok(Arc::new(tls))
    }

    fn configs(&self, files: &TlsFiles) -> Result<RustlsConfigs, Box<dyn std::error::Error>> {
        for (file, expires) in files.expiries() {
            self.expiry.with_label_values(&[file.display().to_string()]).set(expires);
        }
        let TlsProtocol { provider, versions } = &*self.protocol;
        let verifier = Arc::new(Verifier::new(&self.settings, files, provider));
        let resolver = |pair| Arc::new(SingleCertAndKey::from(pair));

        let leaf = files
            .client_pair()
            .filter(|_| self.settings.forbids_common_name)
            .and_then(|pair| pair.cert.first().cloned());
        if let Some(name) =
            leaf.and_then(|leaf| certificate::CertificateNames::of(&leaf).ok()?.common_name)
        {
            return Err(format!(
                "the certificate has the common name {name:?}, which every client of the proxy would \
                 be taken for; use one without"
            ).into());
        }

        let mut configs = RustlsConfigs::default();
        if let Some(pair) = files.server_pair() {
            let mut server = ServerConfig::builder_with_provider(provider.clone())
                .with_protocol_versions(versions)?
                .with_client_cert_verifier(verifier.clone())
                .with_cert_resolver(resolver(pair));
            // A resumed session would skip the check of a certificate that has expired since.
            (server.session_storage, server.send_tls13_tickets) =
                (Arc::new(NoServerSessionStorage {}), 0);
            server.alpn_protocols = match self.side {
                Side::Client => vec![b"h2".into(), b"http/1.1".into()],
                Side::Peer => vec![b"http/1.1".into()],
            };
            configs.server = Some(Arc::new(server));
        }
        let client = ClientConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(versions)?
            .dangerous()
            .with_custom_certificate_verifier(verifier);
        let mut client = match files.client_pair() {
            Some(pair) => client.with_client_cert_resolver(resolver(pair)),
            None => client.with_no_client_auth(),
        };
        // For the same reason as on the server's side.
        client.resumption = Resumption::disabled();
        if self.side == Side::Client {
            client.alpn_protocols = vec![b"h2".into()];
        }
        configs.client = Some(Arc::new(client));
        Ok(configs)
    }

    async fn current(self: &Arc<Self>) -> RustlsConfigs {
        if self.settings.files().next().is_none() {
            return self.refresh();
        }
        let tls = self.clone();
        tokio::task::spawn_blocking(move || tls.refresh()).await.unwrap_or_default()
    }

    fn lock(&self) -> MutexGuard<'_, (TlsFiles, RustlsConfigs)> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn refresh(&self) -> RustlsConfigs {
        let (files, configs) = &mut *self.lock();
        if files.refresh() {
            match self.configs(files) {
                Ok(fresh) => *configs = fresh,
                Err(error) => tracing::warn!(%error, "cannot use the changed TLS files"),
            }
        }
        configs.clone()
    }

    /// There is no session on a connection without TLS. A failure is logged, with where it came from.
    pub async fn accept(
        self: &Arc<Self>,
        mut connection: Box<dyn Connection>,
        from: Option<IpAddr>,
        tls_use: TlsUse,
    ) -> io::Result<(Box<dyn Connection>, Option<TlsSession>)> {
        match tls_use {
            TlsUse::Never => return Ok((connection, None)),
            TlsUse::Always => {}
            TlsUse::AsTheClientChooses => {
                let mut peeked = BufReader::with_capacity(1, connection);
                let first = tokio::time::timeout(HANDSHAKE_TIMEOUT, peeked.fill_buf()).await??;
                let is_plain = first != [HANDSHAKE_RECORD];
                connection = Box::new(peeked);
                if is_plain {
                    return Ok((connection, None));
                }
            }
        }
        let handshake = Box::pin(self.handshake(connection, from));
        let result = tokio::time::timeout(HANDSHAKE_TIMEOUT, handshake).await;
        let late = |_| Err(io::Error::new(io::ErrorKind::TimedOut, "it did not finish in time"));
        let result = result.unwrap_or_else(late);
        result.map(|(connection, session)| (connection, Some(session))).inspect_err(|error| {
            let from = from.map_or("a Unix socket".to_owned(), |address| address.to_string());
            let side = self.side;
            // A load balancer's probe connects and hangs up, all day long.
            if error.kind() == io::ErrorKind::UnexpectedEof {
                tracing::debug!("remote-addr" = from, %error, "rejected connection on {side} endpoint");
            } else {
                tracing::warn!("remote-addr" = from, %error, "rejected connection on {side} endpoint");
            }
        })
    }

    async fn handshake(
        self: &Arc<Self>,
        connection: Box<dyn Connection>,
        from: Option<IpAddr>,
    ) -> io::Result<(Box<dyn Connection>, TlsSession)> {
        let config =
            self.current().await.server.ok_or_else(|| io::Error::other("no certificate"))?;
        let stream =
            TlsAcceptor::from(config).accept(connection).await.map_err(refusal::explain)?;
        let mut session = TlsSession::default();
        if let Some([leaf, ..]) = stream.get_ref().1.peer_certificates() {
            let names = certificate::CertificateNames::of(leaf).map_err(io::Error::other)?;
            session.common_name = Some(names.common_name.as_deref().unwrap_or_default().into());
            if let Some(address) = from.filter(|_| self.settings.checks_address) {
                san::check(&names, address).await?;
            }
        }
        Ok((Box::new(stream), session))
    }

    pub async fn connect(
        self: &Arc<Self>,
        connection: Box<dyn Connection>,
        host: &str,
    ) -> io::Result<Box<dyn Connection>> {
        let unusable =
            || io::Error::other("the TLS settings could not be used at this member's start");
        let config = self.current().await.client.ok_or_else(unusable)?;
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        let stream = TlsConnector::from(config).connect(name, connection).await;
        Ok(Box::new(stream.map_err(refusal::explain)?))
    }
}
