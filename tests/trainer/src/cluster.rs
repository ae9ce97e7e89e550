//! Three real processes on loopback, with TLS between them.

use std::fs::File;
use std::net::{SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};
use tonic::metadata::AsciiMetadataValue;
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Channel, Endpoint};
use tonic::{Request, Status};

use crate::Outcome;

const PATIENCE: Duration = Duration::from_secs(120);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

pub struct Cluster {
    server: PathBuf,
    dir: PathBuf,
    /// Each member's, for clients and for peers.
    addresses: Vec<[SocketAddr; 2]>,
    running: Vec<Child>,
}

/// The way to one running member.
#[derive(Clone)]
pub struct Member {
    address: SocketAddr,
    channel: Channel,
    pub token: Option<AsciiMetadataValue>,
}

impl Cluster {
    pub fn new(server: &Path, dir: &Path) -> Outcome<Self> {
        // A loopback address of this process's own, so that the ports stay free until the members bind them.
        let [_, a, b, c] = (std::process::id() | 1 << 23).to_be_bytes();
        let bind = |_| TcpListener::bind((std::net::Ipv4Addr::new(127, a, b, c), 0));
        let listeners = (0..6).map(bind).collect::<Result<Vec<_>, _>>()?;
        let free = listeners.iter().map(TcpListener::local_addr).collect::<Result<Vec<_>, _>>()?;
        let addresses = free.as_chunks().0.to_vec();
        Ok(Self { server: server.to_owned(), dir: dir.to_owned(), addresses, running: Vec::new() })
    }

    pub async fn start(&mut self) -> Outcome<Vec<Member>> {
        let named = self.addresses.iter().enumerate();
        let peers =
            Vec::from_iter(named.clone().map(|(n, [_, peer])| format!("m{n}=https://{peer}")));
        let mut members = Vec::new();
        for (n, [client, peer]) in named {
            let mut command = Command::new(&self.server);
            // The caller's own ETCD_* settings must not reach them.
            command.env_clear().env("LLVM_PROFILE_FILE", self.dir.join("%m.profraw"));
            command.stderr(File::create(self.dir.join(format!("m{n}.log")))?);
            command.arg("--data-dir").arg(self.dir.join(format!("m{n}"))).args([
                format!("--name=m{n}"),
                format!("--listen-client-urls=http://{client}"),
                format!("--advertise-client-urls=http://{client}"),
                format!("--listen-peer-urls=https://{peer}"),
                format!("--initial-advertise-peer-urls=https://{peer}"),
                format!("--initial-cluster={}", peers.join(",")),
            ]);
            self.running.push(command.args(["--peer-auto-tls", "--bcrypt-cost=4"]).spawn()?);
            let endpoint = Endpoint::from_shared(format!("http://{client}"))?;
            // So that it pings, as Go's clients do.
            let channel = endpoint.http2_adaptive_window(true).connect_lazy();
            members.push(Member { address: *client, channel, token: None });
        }
        let healthy = async {
            for member in &members {
                while member.http("GET /health", "").await.is_err() {
                    sleep(POLL_INTERVAL).await;
                }
            }
        };
        timeout(PATIENCE, healthy).await.map_err(|_| "the members did not become healthy")?;
        Ok(members)
    }

    pub async fn stop(&mut self) -> Outcome {
        for member in &mut self.running {
            kill_process(Pid::from_child(member), Signal::TERM)?;
            let ended = async {
                loop {
                    match member.try_wait().transpose() {
                        Some(status) => break status,
                        None => sleep(POLL_INTERVAL).await,
                    }
                }
            };
            let status = timeout(PATIENCE, ended).await.map_err(|_| "a member did not stop")??;
            if !status.success() {
                return Err(format!("a member ended with {status}").into());
            }
        }
        self.running.clear();
        Ok(())
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        for member in &mut self.running {
            drop(member.kill().and_then(|()| member.wait()));
        }
    }
}

impl Member {
    pub fn grpc(&self) -> InterceptedService<Channel, Self> {
        InterceptedService::new(self.channel.clone(), self.clone())
    }

    pub async fn http(&self, method_and_path: &str, body: &str) -> Outcome {
        let token = self.token.as_ref().map_or(Ok(""), AsciiMetadataValue::to_str)?;
        let (length, mut response) = (body.len(), Vec::new());
        let request = format!(
            "{method_and_path} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\
             Authorization: {token}\r\nContent-Length: {length}\r\n\r\n{body}"
        );
        let mut socket = TcpStream::connect(self.address).await?;
        socket.write_all(request.as_bytes()).await?;
        socket.read_to_end(&mut response).await?;
        if !response.starts_with(b"HTTP/1.1 200") {
            return Err(format!("{method_and_path}: {}", String::from_utf8_lossy(&response)).into());
        }
        Ok(())
    }
}

impl Interceptor for Member {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some(token) = &self.token {
            request.metadata_mut().insert("token", token.clone());
            request.set_timeout(PATIENCE);
        }
        Ok(request)
    }
}
