//! A running member: its data directory, its threads, its actors and its sockets.

mod actor_configs;
mod bootstrap;
mod clients;
mod data_dir;
mod encryption;
mod events;
mod jwt_keys;
pub mod offline;
mod peers;
pub mod preflight;
mod tasks;
mod threads;
mod wiring;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use quorate_auth_store::Jwt;
use quorate_messages::Reply;
use quorate_messages::consensus::{Close, HandOver};
use quorate_proto::quorate::Publish;
use quorate_runtime::thread::Thread;
use quorate_runtime::{Fault, Halt, Inbox, Metrics};

use crate::Config;
use crate::api::{Api, Lifecycle, MemberStatus, Phase, Port};
use crate::config::{Settings, TokenKind};
use crate::net::port::PortServer;
use crate::net::sockets::{ConnectionLimits, Listener};
use crate::net::tls::MemberTls;
use crate::telemetry::AuditLog;
use data_dir::{DataDir, damage};
use threads::Threads;

pub(crate) use damage::note_path as damage_note_path;

/// How long a disk gets for the last flush.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(20);

/// Why a member could not start, or had to stop. It says what to do about it.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct NodeError(Fault);

impl NodeError {
    /// Whether the database is damaged. If so, the next [`Node::start`] replaces it with another
    /// member's, or says why it cannot.
    pub fn is_damage(&self) -> bool {
        self.0.is_damage()
    }

    /// As in etcd, a member that has been removed ends with success, so that nothing restarts it.
    pub(crate) fn unless_removed(self) -> Result<(), Self> {
        if self.0 != quorate_messages::membership::removed() {
            return Err(self);
        }
        events::removed(&self.0);
        Ok(())
    }
}

/// One member, on threads of its own. Dropping it stops the member at once, as a crash would.
pub struct Node {
    name: String,
    pub(crate) status: Arc<MemberStatus>,
    lifecycle: Lifecycle,
    halt: Halt,
    hand_over: Inbox<HandOver>,
    closers: [Inbox<Close>; 2],
    client_urls: Vec<String>,
    tls: MemberTls,
    damage_note: PathBuf,
    // In this order, so that the lock outlasts every thread that uses the files.
    _threads: Threads,
    _data_dir: DataDir,
}

impl Node {
    /// Opens the data directory and starts to listen. With an empty one it first founds or joins a
    /// cluster, and blocks for as long as discovery or fetching the data takes.
    pub fn start(config: Config) -> Result<Self, NodeError> {
        let note = damage::note_path(&config.settings);
        Self::try_start(config).map_err(|fault| NodeError(damage::note(&note, fault)))
    }

    fn try_start(Config { settings, warnings, .. }: Config) -> Result<Self, Fault> {
        for warning in warnings {
            tracing::warn!("{warning}");
        }
        // Nothing is written until the directory and the ports are known to be ours.
        let data_dir = DataDir::claim(&settings)?;
        let is_initialized = data_dir.identity.is_some();
        events::starting(&settings, is_initialized);
        encryption::announce(&settings, &data_dir.keys);
        let bind = |urls| Listener::bind_all(urls, settings.socket_reuse_port);
        let client_listeners = bind(&settings.listen_client_urls)?;
        let http_listeners = bind(&settings.listen_client_http_urls)?;
        let metrics_listeners = bind(&settings.listen_metrics_urls)?;
        let peer_listeners = bind(&settings.listen_peer_urls)?;
        let [served_urls, peer_urls, metrics_urls] =
            [&client_listeners, &peer_listeners, &metrics_listeners]
                .map(|all| events::urls_of(all));
        let client_urls: Vec<_> = served_urls.iter().map(ToString::to_string).collect();
        let metrics = Metrics::default();
        let (tls, jwt) = (MemberTls::load(&settings, &metrics)?, jwt(&settings)?);
        if let Err(cause) = tls.peer.check_own_certificates(&settings) {
            tracing::warn!("{cause}");
        }
        let rotation = settings.audit_log_rotation_config_json.clone();
        let audit =
            settings.audit_log_path.as_ref().map(|path| AuditLog::open(path, rotation, &metrics));
        let audit = audit.transpose()?;
        let (halt, threads) = (Halt::default(), Threads::start(settings.backup_url.is_some())?);
        let connector = peers::connector(tls.peer.clone(), &settings, &threads.handshakes);
        let dialer = connector.clone();
        let (storage, data_dir, settings) = threads.consensus.finish(async move {
            Ok((bootstrap::prepare(&data_dir, &settings, &*dialer).await?, data_dir, settings))
        })?;
        events::opened(&storage.identity, is_initialized, storage.recovered.status.revision.0);

        let (identity, settings) = (storage.identity, Arc::new(settings));
        let actors = wiring::start(&settings, storage, jwt, connector, &metrics, &threads, &halt)?;
        let (lifecycle, status) = (actors.api.lifecycle.clone(), actors.api.status.clone());
        let removal = tasks::stop_when_removed(
            identity,
            actors.api.status.cluster.clone(),
            lifecycle.clone(),
        );
        threads.state.spawn(halt.supervise("watch for removal", removal));
        let peers = tasks::record_peers(
            identity.member_id,
            data_dir.wal.clone(),
            actors.api.status.cluster.clone(),
        );
        threads.state.spawn(halt.supervise("record of peers", peers));
        if !settings.peers_are_authenticated() {
            let warning = tasks::warn_of_open_peer_port(actors.api.authenticator.access.clone());
            threads.state.spawn(halt.supervise("watch for authentication", warning));
        }
        let reloading = tls.clone().reload_periodically().map(Ok);
        threads.state.spawn(halt.supervise("TLS reloader", reloading));

        let limits = ConnectionLimits::new(&metrics);
        let (peer_tls, peer_limits) = (tls.peer.clone(), limits.clone());
        threads.handshakes.spawn(halt.supervise("peer listener", async move {
            peers::listen(peer_listeners, &peer_limits, peer_tls, actors.mesh).await
        }));
        let listeners = [
            (Port::Client, client_listeners),
            (Port::Http, http_listeners),
            (Port::Metrics, metrics_listeners),
        ];
        let handles = threads.api.iter().map(Thread::handle).collect();
        let server = PortServer::new(
            &settings,
            &metrics,
            tls.client.clone(),
            handles,
            lifecycle.tasks.clone(),
        );
        let api = Api::new(actors.api, &settings, audit, &metrics);
        clients::listen(listeners, &limits, server, api, lifecycle.clone(), &threads.api[0], &halt);
        events::listening(&peer_urls, &metrics_urls);

        let publish = Publish {
            member_id: identity.member_id.0,
            name: settings.name.clone(),
            client_urls: match settings.advertise_client_urls.as_slice() {
                [] => client_urls.clone(),
                urls => urls.to_vec(),
            },
            data_dir_id: identity.data_dir_id,
        };
        let joining = tasks::join(actors.coordinator, publish, lifecycle.clone(), served_urls);
        threads.api[0].spawn(halt.supervise("start of serving", joining));

        Ok(Self {
            name: settings.name.clone(),
            status,
            lifecycle,
            halt,
            hand_over: actors.hand_over,
            closers: actors.closers,
            client_urls,
            tls,
            damage_note: damage::note_path(&settings),
            _threads: threads,
            _data_dir: data_dir,
        })
    }

    /// The URLs listened on for clients, with the real port where the settings say 0.
    pub fn client_urls(&self) -> &[String] {
        &self.client_urls
    }

    /// Waits until the member has found its cluster and caught up with it.
    pub async fn ready(&self) -> Result<(), NodeError> {
        self.unless_failed(self.lifecycle.reached(Phase::Serving)).await
    }

    /// Reads the TLS files now. The member also does so by itself, every second.
    pub async fn reload_tls(&self) {
        self.tls.reload().await;
    }

    /// Waits for a failure that the member cannot carry on from, such as a failed `fsync`. The
    /// node must then be dropped.
    pub async fn failed(&self) -> NodeError {
        NodeError(damage::note(&self.damage_note, self.halt.raised().await))
    }

    /// Hands leadership over, lets requests in flight finish, and brings all state to the disk.
    /// It needs a Tokio runtime with timers.
    pub async fn stop(self) -> Result<(), NodeError> {
        let name = &self.name;
        tracing::info!(name, "closing etcd server");
        self.unless_failed(async {
            let (reply, handed_over) = Reply::channel();
            self.hand_over.do_send(HandOver(reply));
            if handed_over.await.is_err() {
                tracing::warn!(error = "no other member took over", "leadership transfer failed");
            }

            self.lifecycle.drain().await;

            for actor in &self.closers {
                let (reply, closed) = Reply::channel();
                actor.do_send(Close(reply));
                if !matches!(tokio::time::timeout(CLOSE_TIMEOUT, closed).await, Ok(Ok(()))) {
                    // If the actor has died, its own fault comes first.
                    self.halt.raise(Fault::new("stopped without a last flush, since the disk takes no writes; all that was acknowledged is in the log"));
                    std::future::pending::<()>().await;
                }
            }
        })
        .await?;
        tracing::info!(name, "closed etcd server");
        Ok(())
    }

    async fn unless_failed(&self, work: impl Future<Output = ()>) -> Result<(), NodeError> {
        tokio::select! {
            biased;
            fault = self.failed() => Err(fault),
            () = work => Ok(()),
        }
    }
}

fn jwt(settings: &Settings) -> Result<Option<Jwt>, Fault> {
    let TokenKind::Jwt(jwt) = &settings.auth_token else { return Ok(None) };
    Ok(Some(Jwt::new(jwt_keys::load(jwt).map_err(Fault::new)?, jwt.ttl)))
}
