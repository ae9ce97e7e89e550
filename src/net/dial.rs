//! Opens every outgoing connection.
//!
//! ```text
//! URL ─▶ look the name up ─▶ TCP or Unix socket ─▶ TLS, for https:// and unixs:// ─▶ the caller
//! ```
//!
//! | Caller | Dialer | Speaks over it |
//! |---|---|---|
//! | a member, to its peers | [`Dialer::for_peers`] | the peer protocol |
//! | the gRPC proxy, the commands, a standby, discovery, span export | [`Dialer::for_clients`] | gRPC, or HTTP for spans |
//! | the TCP gateway | [`Dialer::without_tls`] | whatever its client sends |
//!
//! Each caller sets its own time limit, since that also covers its protocol's handshake.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use quorate_transport::Connection;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream, UnixStream};
use tokio_util::either::Either;

use crate::config::{Address, Settings, TlsSettings, Url};
use crate::net::sockets::{Registered, SocketStream, detect_dead_peer};
use crate::net::tls::{NOT_TLS, Tls, explanation};

const DIAGNOSIS_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Dialer {
    tls: Option<Arc<Tls>>,
    /// What the server's certificate must be valid for, if not the URL's host.
    server_name: Option<String>,
    from: Option<IpAddr>,
    /// Its connections move to whichever runtime uses them.
    is_movable: bool,
}

impl Dialer {
    /// It ignores a URL's scheme, and leaves any TLS to the caller.
    pub fn without_tls() -> Self {
        Self { tls: None, server_name: None, from: None, is_movable: false }
    }

    /// For another server's client port. Fails if a file in `tls` cannot be used.
    pub fn for_clients(tls: TlsSettings) -> Result<Self, String> {
        Ok(Self { tls: Some(Tls::for_dialling(tls)?), ..Self::without_tls() })
    }

    pub fn for_peers(tls: Arc<Tls>, settings: &Settings) -> Self {
        let (server_name, from) = (settings.peer_domain(), settings.local_peer_address());
        Self { tls: Some(tls), server_name, from, is_movable: true }
    }

    /// Every server must then show a certificate for this name, whatever its URL.
    pub fn with_server_name(self, name: &str) -> Self {
        Self { server_name: Some(name.to_owned()), ..self }
    }

    pub async fn dial(&self, url: &Url) -> io::Result<Box<dyn Connection>> {
        let socket = self.open_socket(url).await?;
        if url.tls { self.start_tls(socket, url).await } else { Ok(socket) }
    }

    async fn open_socket(&self, url: &Url) -> io::Result<Box<dyn Connection>> {
        let socket = connect(url, self.from).await?;
        if self.is_movable {
            return Ok(Box::new(SocketStream::new(socket, None).movable()));
        }
        Ok(Box::new(socket))
    }

    async fn start_tls(
        &self,
        socket: Box<dyn Connection>,
        url: &Url,
    ) -> io::Result<Box<dyn Connection>> {
        let Some(tls) = &self.tls else { return Ok(socket) };
        tls.connect(socket, self.server_name.as_deref().unwrap_or(url.host())).await
    }

    /// Finds out whether TLS is why a call has failed. HTTP/2 shows that only as a broken connection.
    pub async fn diagnose(&self, url: &Url) -> Option<String> {
        let diagnosis = async {
            if url.tls { self.diagnose_tls(url).await } else { self.diagnose_plain(url).await }
        };
        tokio::time::timeout(DIAGNOSIS_TIMEOUT, diagnosis).await.ok()?
    }

    async fn diagnose_plain(&self, url: &Url) -> Option<String> {
        // A server that wants TLS answers anything else with an alert, or not at all.
        let mut socket = self.open_socket(url).await.ok()?;
        socket.write_all(b"OPTIONS / HTTP/1.0\r\n\r\n").await.ok()?;
        if socket.read_u8().await.is_ok_and(|first| first == b'H') {
            return None;
        }
        let speaks_tls = match self.start_tls(self.open_socket(url).await.ok()?, url).await {
            Ok(_) => true,
            Err(error) => {
                error.kind() == io::ErrorKind::InvalidData && error.to_string() != NOT_TLS
            }
        };
        speaks_tls.then(|| "it serves with TLS; use https://, with --cacert".to_owned())
    }

    async fn diagnose_tls(&self, url: &Url) -> Option<String> {
        match self.start_tls(self.open_socket(url).await.ok()?, url).await {
            // In TLS 1.3 the verdict on the client's certificate comes after the handshake.
            Ok(mut stream) => explanation(&stream.read_u8().await.err()?),
            Err(error) if error.kind() == io::ErrorKind::InvalidData => Some(error.to_string()),
            Err(_) => {
                Some("it hung up during the TLS handshake; does it serve http://?".to_owned())
            }
        }
    }
}

/// A name is looked up at every call, so a peer may move, or not exist yet.
async fn connect(url: &Url, from: Option<IpAddr>) -> io::Result<Registered> {
    match &url.address {
        Address::Unix(path) => Ok(Either::Right(UnixStream::connect(path).await?)),
        Address::Tcp { host, port } => {
            let stream = match from {
                None => TcpStream::connect((host.as_str(), *port)).await?,
                Some(from) => connect_from(from, host, *port).await?,
            };
            stream.set_nodelay(true)?;
            detect_dead_peer(&socket2::SockRef::from(&stream))?;
            Ok(Either::Left(stream))
        }
    }
}

async fn connect_from(from: IpAddr, host: &str, port: u16) -> io::Result<TcpStream> {
    let mut outcome = Err(io::Error::other(format!("{host} has no address that {from} can reach")));
    let addresses = tokio::net::lookup_host((host, port)).await?;
    for address in addresses.filter(|address| address.is_ipv4() == from.is_ipv4()) {
        let socket = if from.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
        socket.bind((from, 0).into())?;
        outcome = socket.connect(address).await;
        if outcome.is_ok() {
            break;
        }
    }
    outcome
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use tokio::net::TcpListener;

    use super::*;

    #[tokio::test]
    async fn a_connection_comes_from_the_address_that_was_asked_for() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = Url::new(&format!("http://{}", listener.local_addr().unwrap())).unwrap();
        let from = IpAddr::from([127, 0, 0, 7]);
        let dialer = Dialer { from: Some(from), ..Dialer::without_tls() };
        let _connection = dialer.dial(&url).await.unwrap();
        assert_eq!(listener.accept().await.unwrap().1.ip(), from);
    }
}
