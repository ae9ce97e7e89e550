//! Listens on TCP and Unix sockets, behind one type.
//!
//! A [`Listener`] is bound before any thread starts, so that a taken port fails the start. It yields
//! each new connection as an [`Accepted`], which belongs to no runtime yet and holds a permit from
//! `limits`. The thread that is to serve it turns it into a stream, with a client's or a peer's
//! keep-alive settings.

mod limits;
mod stream;

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use quorate_model::ClientAddress;
use quorate_runtime::Fault;
use quorate_transport::Connection;
use socket2::{Domain, SockAddr, Socket, TcpKeepalive, Type};
use tokio::net::{TcpListener, UnixListener};
use tokio_util::either::Either;

use crate::config::{Address, Url};
use limits::ConnectionPermit;

pub use limits::{ConnectionLimit, ConnectionLimits, PortKind};
pub(crate) use stream::forward_writes;
pub(super) use stream::{Registered, SocketStream};

const BACKLOG: i32 = 4096;
/// Accepting fails when file descriptors run out, and would fail again at once.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// A peer that acknowledges nothing for this long is dialled again. TCP alone would wait minutes.
const PEER_SILENCE_MAX: Duration = Duration::from_secs(10);
/// As in etcd, a client that has vanished loses its connection after 30 + 9 × 15 seconds.
const CLIENT_KEEPALIVE: TcpKeepalive = TcpKeepalive::new()
    .with_time(Duration::from_secs(30))
    .with_interval(Duration::from_secs(15))
    .with_retries(9);

pub struct Listener {
    socket: Socket,
    /// One, or two that differ in their scheme.
    pub urls: Vec<Url>,
    file: Option<SocketFile>,
}

/// Whether a listener's connections begin with a TLS handshake.
#[derive(Clone, Copy)]
pub enum TlsUse {
    Never,
    Always,
    AsTheClientChooses,
}

/// Removes a Unix socket's file with its listener.
struct SocketFile(PathBuf);

impl Drop for SocketFile {
    fn drop(&mut self) {
        // If it stays, the next start replaces it.
        let _ = std::fs::remove_file(&self.0);
    }
}

impl Listener {
    /// URLs with one address share a listener.
    pub fn bind_all(urls: &[Url], reuse_port: bool) -> Result<Vec<Self>, Fault> {
        let mut bound: Vec<(&Url, Self)> = Vec::new();
        for url in urls {
            // Each URL with port 0 asks for a port of its own.
            let shares = |first: &Url| {
                first.address.is_one_socket(&url.address) && first.address.overlaps(&url.address)
            };
            match bound.iter_mut().find(|(first, _)| shares(first)) {
                Some((_, listener)) => listener.urls.push(url.clone()),
                None => {
                    let failed = |error| Fault::new(format!("cannot listen on {url}: {error}"));
                    bound.push((url, Self::bind(url, reuse_port).map_err(failed)?));
                }
            }
        }
        Ok(bound.into_iter().map(|(_, listener)| listener).collect())
    }

    fn bind(url: &Url, reuse_port: bool) -> io::Result<Self> {
        let listener = match &url.address {
            Address::Tcp { host, port } => {
                let address = Address::to_bind(host, *port).ok_or(io::ErrorKind::InvalidInput)?;
                let socket = bind_tcp(address, reuse_port)?;
                let scheme = if url.tls { "https" } else { "http" };
                let url = match socket.local_addr()?.as_socket().filter(|_| *port == 0) {
                    Some(chosen) => Url::new(&format!("{scheme}://{chosen}")),
                    None => Ok(url.clone()),
                };
                Self { socket, urls: vec![url.map_err(io::Error::other)?], file: None }
            }
            Address::Unix(path) => {
                let socket = bind_unix(path)?;
                Self { socket, urls: vec![url.clone()], file: Some(SocketFile(path.clone())) }
            }
        };
        listener.socket.listen(BACKLOG)?;
        listener.socket.set_nonblocking(true)?;
        Ok(listener)
    }

    pub fn url(&self) -> String {
        self.urls[0].to_string()
    }

    pub fn tls_use(&self) -> TlsUse {
        match self.urls.iter().filter(|url| url.tls).count() {
            0 => TlsUse::Never,
            count if count == self.urls.len() => TlsUse::Always,
            _ => TlsUse::AsTheClientChooses,
        }
    }

    /// The new connections, without end. One that is past the limit is closed at once, since in the
    /// backlog its client would wait instead of trying another member.
    pub fn incoming(
        self,
        mut limit: ConnectionLimit,
    ) -> Result<BoxStream<'static, Accepted>, Fault> {
        let (url, Self { socket, file, .. }) = (self.url(), self);
        let bound = match file {
            Some(_) => UnixListener::from_std(socket.into()).map(Either::Right),
            None => TcpListener::from_std(socket.into()).map(Either::Left),
        };
        let bound =
            bound.map_err(|error| Fault::new(format!("cannot listen on {url}: {error}")))?;
        let incoming = async_stream::stream! {
            let _file = file;
            loop {
                match accept(&bound).await {
                    Ok((socket, from)) => {
                        if let Some(permit) = limit.admit() {
                            let port = from.map_or(0, |from| from.port());
                            yield Accepted { socket, from: from.map(|from| from.ip().to_canonical()), port, permit };
                        }
                    }
                    Err(error) => {
                        tracing::warn!(url, %error, "cannot accept a connection");
                        tokio::time::sleep(ACCEPT_PAUSE).await;
                    }
                }
            }
        };
        Ok(incoming.boxed())
    }
}

async fn accept(
    bound: &Either<TcpListener, UnixListener>,
) -> io::Result<(Socket, Option<SocketAddr>)> {
    Ok(match bound {
        Either::Left(tcp) => {
            let (stream, from) = tcp.accept().await?;
            (stream.into_std()?.into(), Some(from))
        }
        Either::Right(unix) => (unix.accept().await?.0.into_std()?.into(), None),
    })
}

fn bind_tcp(mut address: SocketAddr, reuse_port: bool) -> io::Result<Socket> {
    // As in Go, either wildcard takes both families, where the machine has both.
    let wildcard = address.ip().is_unspecified();
    let socket = match wildcard.then(|| Socket::new(Domain::IPV6, Type::STREAM, None)) {
        Some(Ok(socket)) if socket.set_only_v6(false).is_ok() => {
            address.set_ip(std::net::Ipv6Addr::UNSPECIFIED.into());
            socket
        }
        _ => Socket::new(Domain::for_address(address), Type::STREAM, None)?,
    };
    socket.set_reuse_address(true)?;
    socket.set_reuse_port(reuse_port)?;
    socket.bind(&address.into())?;
    Ok(socket)
}

fn bind_unix(path: &Path) -> io::Result<Socket> {
    let is_socket = path.symlink_metadata().is_ok_and(|file| file.file_type().is_socket());
    if is_socket && std::os::unix::net::UnixStream::connect(path).is_err() {
        // A crash left it behind.
        std::fs::remove_file(path)?;
    }
    let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
    socket.bind(&SockAddr::unix(path)?)?;
    Ok(socket)
}

/// A connection that belongs to no runtime yet, so that it can be sent to the thread that serves it.
pub struct Accepted {
    socket: Socket,
    /// `None` on a Unix socket.
    pub from: Option<IpAddr>,
    port: u16,
    permit: ConnectionPermit,
}

impl Accepted {
    pub fn client_address(&self) -> ClientAddress {
        self.from.map_or(ClientAddress::Unix, |ip| ClientAddress::Tcp(ip, self.port))
    }

    pub fn into_client(self) -> io::Result<Box<dyn Connection>> {
        Ok(Box::new(self.register(|tcp| tcp.set_tcp_keepalive(&CLIENT_KEEPALIVE))?))
    }

    /// It moves to the runtime that uses it.
    pub fn into_peer(self) -> io::Result<Box<dyn Connection>> {
        Ok(Box::new(self.register(detect_dead_peer)?.movable()))
    }

    fn register(self, keep_alive: fn(&Socket) -> io::Result<()>) -> io::Result<SocketStream> {
        let is_tcp = self.from.is_some();
        if is_tcp {
            self.socket.set_tcp_nodelay(true)?;
            keep_alive(&self.socket)?;
        }
        Ok(SocketStream::new(stream::register(self.socket, is_tcp)?, Some(self.permit)))
    }
}

pub(super) fn detect_dead_peer(socket: &Socket) -> io::Result<()> {
    let gap = PEER_SILENCE_MAX / 4;
    #[cfg(target_os = "linux")]
    socket.set_tcp_user_timeout(Some(PEER_SILENCE_MAX))?;
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(gap).with_interval(gap))
}
