//! Starts each actor on its thread, with the addresses of those that it may talk to.

use std::sync::Arc;
use std::time::Duration;

use quorate_applier::{self as applier, Applier};
use quorate_archiver::{self as archiver, Archive, Archiver};
use quorate_auth_store::{self as auth, AuthStore, Authenticator, Jwt, Passwords, Tokens};
use quorate_coordinator::{self as coordinator, Coordinator, PromotionMetrics};
use quorate_lessor::{self as lessor, Lessor};
use quorate_messages::DiskState;
use quorate_messages::consensus::{Close, HandOver};
use quorate_messages::coordinator::CoordinatorRequest;
use quorate_messages::peer::CallRouter;
use quorate_model::LogIndex;
use quorate_mvcc_store::{
    self as store, Flusher, Hasher, MvccStore, QueryRunner, ReadPool, SpooledSnapshots,
    StoreSnapshots,
};
use quorate_raft_node::{self as raft, LogWriter, RaftNode};
use quorate_runtime::fairness::Contention;
use quorate_runtime::thread::{cores, mailbox};
use quorate_runtime::{Clock, Fault, Halt, Inbox, MailboxMetrics, Metrics};
use quorate_standby::{self as standby, StandbyActor};
use quorate_transport::forwarder::{self, Forwarder};
use quorate_transport::{self as transport, Connector, InboundConnection, Mesh};
use quorate_watch_hub::{self as hub, WatchHub};
use tokio::sync::watch;

use super::actor_configs;
use super::bootstrap::{self, Storage};
use super::threads::Threads;
use crate::api::{self, Disks, Lifecycle, MemberStatus};
use crate::backup::{ArchivedStore, StandbyData};
use crate::config::Settings;

pub struct Actors {
    pub api: api::Dependencies,
    pub coordinator: Inbox<CoordinatorRequest>,
    pub mesh: Inbox<InboundConnection>,
    pub hand_over: Inbox<HandOver>,
    /// In the order in which they are closed.
    pub closers: [Inbox<Close>; 2],
}

pub fn start(
    settings: &Settings,
    storage: Storage,
    jwt: Option<Jwt>,
    connector: Arc<Connector>,
    metrics: &Metrics,
    threads: &Threads,
    halt: &Halt,
) -> Result<Actors, Fault> {
    let Storage {
        identity,
        files,
        spool_dir,
        keys,
        store: store_core,
        recovered,
        mut log,
        recovered_log,
        is_damaged,
    } = storage;
    let (id, clock) = (identity.member_id, Clock::start());
    let (reader, cluster) = (store_core.reader().clone(), Arc::new(recovered.cluster));
    let applied = recovered.status.applied;
    let pending_lineage = recovered_log.pending_lineage(applied);
    let raft_config = actor_configs::raft(settings, id);
    let raft_core = raft::Core::new(raft_config, recovered_log, applied, &cluster)?;
    let tokens = Arc::new(Tokens::new(Duration::from_secs(settings.auth_token_ttl)));
    let passwords = Passwords::start(settings.bcrypt_cost, cores().div_ceil(2))?;
    let auth_core = auth::Core::open(recovered.auth, tokens.clone())?;
    let access = auth_core.access().clone();
    let source = Arc::new(bootstrap::standby::source_link(settings));
    let archive =
        settings.archive_url().and_then(|url| url.as_ref().map(Archive::open).transpose());
    let archive = archive.map_err(|cause| Fault::new(format_args!("backup-url: {cause}")))?;
    if archive.is_some() {
        // Before raft can trim it.
        log.retain_after(LogIndex(cluster.archive_state().unwrap_or_default().saved_index))?;
    } else if cluster.archive_state().is_some() {
        tracing::warn!(
            "the cluster has had a continuous backup, and has none while this member leads: it lacks backup-url"
        );
    }

    let (access_status, access_status_rx) = watch::channel(access.clone());
    let (raft_status, raft_status_rx) = watch::channel(raft_core.status());
    let (store_status, store_status_rx) = watch::channel(recovered.status);
    let (cluster_status, cluster_status_rx) = watch::channel(cluster.clone());
    super::encryption::register_metrics(
        metrics,
        settings,
        &keys,
        files.clone(),
        cluster_status_rx.clone(),
    );
    let (log_disk, log_disk_rx) = watch::channel(DiskState::Idle);
    let (database_disk, database_disk_rx) = watch::channel(DiskState::Idle);

    let meters = MailboxMetrics::new(metrics);
    let (raft_node, raft_node_box) = mailbox::<RaftNode>(&meters, "raft_node.mailbox");
    let (log_writer, log_writer_box) = mailbox::<LogWriter>(&meters, "log_writer.mailbox");
    let (mesh, mesh_box) = mailbox::<Mesh>(&meters, "mesh.mailbox");
    let (applier, applier_box) = mailbox::<Applier>(&meters, "applier.mailbox");
    let (auth_store, auth_store_box) = mailbox::<AuthStore>(&meters, "auth_store.mailbox");
    let (store, store_box) = mailbox::<MvccStore>(&meters, "store.mailbox");
    let (flusher, flusher_box) = mailbox::<Flusher>(&meters, "flusher.mailbox");
    let (hasher, hasher_box) = mailbox::<Hasher>(&meters, "hasher.mailbox");
    let (lessor, lessor_box) = mailbox::<Lessor>(&meters, "lessor.mailbox");
    let (watch_hub, watch_hub_box) = mailbox::<WatchHub>(&meters, "watch_hub.mailbox");
    let (queries, queries_box) = mailbox::<QueryRunner>(&meters, "query_runner.mailbox");
    let (coordinator, coordinator_box) = mailbox::<Coordinator>(&meters, "coordinator.mailbox");
    let (forwarder, forwarder_box) = mailbox::<Forwarder>(&meters, "forwarder.mailbox");
    let (standby, standby_box) = mailbox::<StandbyActor>(&meters, "standby.mailbox");
    let calls = CallRouter { lessor: lessor.inbox(), coordinator: coordinator.inbox() };

    let outputs = raft::Outputs {
        transport: mesh.inbox(),
        log_writer: log_writer.inbox(),
        applier: applier.inbox(),
        lessor: lessor.inbox(),
        status: raft_status,
    };
    let actor = RaftNode::new(raft_core, outputs, clock, metrics, halt);
    threads.consensus.run(raft_node_box, || actor);

    let actor = LogWriter::new(log, raft_node.inbox(), log_disk, metrics, halt);
    threads.log.run(log_writer_box, || actor);

    let outputs = applier::Outputs {
        store: store.inbox(),
        auth_store: auth_store.inbox(),
        cluster: cluster_status,
    };
    let core = applier::Core::new(applied, cluster.clone(), access.clone());
    let actor = Applier::new(core.with_key_display(settings.key_display()), outputs, halt);
    threads.state.run(applier_box, || actor);

    let outputs = auth::Outputs { applier: applier.inbox(), access: access_status };
    let actor = AuthStore::new(auth_core, outputs, clock, metrics, halt);
    threads.state.run(auth_store_box, || actor);

    let outputs = store::Outputs {
        watch_hub: watch_hub.inbox(),
        lessor: lessor.inbox(),
        raft_node: raft_node.inbox(),
        flusher: flusher.inbox(),
        hasher: hasher.inbox(),
        status: store_status,
        disk: database_disk,
    };
    let pace = store::StorePace {
        sweep_rows: settings.compaction_batch_limit.0,
        sweep_pause: settings.compaction_sleep_interval,
        scrub_interval: settings.scrub_interval,
        is_known_damaged: is_damaged,
    };
    let actor =
        MvccStore::new(store_core, outputs, pace, settings.warning_apply_duration, metrics, halt);
    threads.state.run(store_box, || actor);
    let actor = Flusher::new(metrics, halt);
    threads.flush.run(flusher_box, || actor);
    let actor = Hasher::new(halt);
    threads.hash.run(hasher_box, || actor);

    let contention = Arc::new(Contention::new(clock));
    let pool = ReadPool::new(reader.clone(), cores(), contention.clone(), metrics, halt);
    let actor = QueryRunner::new(pool.clone(), metrics, halt);
    threads.control.run(queries_box, || actor);

    let core = lessor::Core::new(actor_configs::lessor(settings), lessor.inbox().into());
    let inputs = lessor::Inputs {
        store: store_status_rx.clone(),
        access: access_status_rx.clone(),
        cluster: cluster_status_rx.clone(),
        clock,
    };
    let outputs = lessor::Outputs {
        barriers: raft_node.inbox(),
        proposals: raft_node.inbox(),
        queries: queries.inbox(),
    };
    let actor = Lessor::new(core, inputs, outputs, metrics, halt);
    threads.control.run(lessor_box, || actor);

    let (config, promotions) =
        (actor_configs::coordinator(settings, id), PromotionMetrics::new(metrics));
    let core = coordinator::Core::new(config, coordinator.inbox().into());
    let inputs = coordinator::Inputs {
        store: store_status_rx.clone(),
        cluster: cluster_status_rx.clone(),
        access: access_status_rx.clone(),
        raft: raft_status_rx.clone(),
        contention: contention.clone(),
        clock,
    };
    let outputs = coordinator::Outputs {
        barriers: raft_node.inbox(),
        proposals: raft_node.inbox(),
        membership: raft_node.inbox(),
        queries: queries.inbox(),
        mesh: mesh.inbox(),
        promotions: promotions.clone(),
    };
    let actor = Coordinator::new(core, inputs, outputs, halt);
    threads.control.run(coordinator_box, || actor);

    let inputs = standby::Inputs {
        id,
        store: store_status_rx.clone(),
        cluster: cluster_status_rx.clone(),
        access: access_status_rx.clone(),
        raft: raft_status_rx.clone(),
        clock,
        link: source.clone(),
        local: Arc::new(StandbyData(reader.clone())),
        spool_dir: spool_dir.clone(),
    };
    let outputs = standby::Outputs { proposals: raft_node.inbox() };
    let actor = StandbyActor::new(actor_configs::standby(settings), inputs, outputs, metrics, halt);
    threads.standby.run(standby_box, || actor);

    if let (Some(archive), Some(thread)) = (archive, &threads.archive) {
        let inputs = archiver::Inputs {
            id,
            cluster_id: identity.cluster_id,
            cluster: cluster_status_rx.clone(),
            raft: raft_status_rx.clone(),
            clock,
            state: Arc::new(ArchivedStore { reader: reader.clone(), halt: halt.clone() }),
            spool_dir: spool_dir.clone(),
        };
        let outputs = archiver::Outputs {
            archive: archive.into(),
            proposals: raft_node.inbox(),
            log: log_writer.inbox(),
        };
        let actor =
            Archiver::new(actor_configs::archiver(settings, keys), inputs, outputs, metrics, halt);
        thread.run(mailbox(&meters, "archiver.mailbox").1, || actor);
    }

    let history = Arc::new(reader.clone());
    let core =
        hub::Core::new(history, recovered.status.revision, access, settings.max_message_bytes());
    let actor = WatchHub::new(
        core,
        settings.watch_progress_notify_interval,
        settings.key_display(),
        metrics,
        halt,
    );
    threads.state.run(watch_hub_box, || actor);

    let snapshots = StoreSnapshots { reader: reader.clone(), files };
    let env = transport::Environment {
        identity,
        cluster: cluster_status_rx.clone(),
        raft: raft_status_rx.clone(),
        connector,
        snapshots: Arc::new(SpooledSnapshots {
            snapshots,
            dir: spool_dir.clone(),
            halt: halt.clone(),
            is_known_damaged: is_damaged,
        }),
        clock,
        seed: rand::random(),
        pending_lineage,
    };
    let outputs = transport::Outputs { raft_node: raft_node.inbox(), calls: calls.clone() };
    let actor = Mesh::new(env, &meters, outputs, metrics, halt);
    threads.consensus.run(mesh_box, || actor);

    let core =
        forwarder::Core::new(actor_configs::forwarder(settings, id), forwarder.inbox().into());
    let outputs = forwarder::Outputs { local: calls, mesh: mesh.inbox() };
    let actor = Forwarder::new(core, raft_status_rx.clone(), outputs, clock, halt);
    threads.api[0].run(forwarder_box, || actor);

    let api = api::Dependencies {
        proposals: raft_node.inbox(),
        barriers: raft_node.inbox(),
        membership: raft_node.inbox(),
        forwarder: forwarder.inbox(),
        lessor: lessor.inbox(),
        watch_hub: watch_hub.inbox(),
        watchers: watch_hub.inbox(),
        share_watchers: watch_hub.inbox(),
        compactions: store.inbox(),
        defragment: store.inbox(),
        queries: queries.inbox(),
        standby: standby.inbox(),
        source,
        pool,
        spool_dir,
        authenticator: Arc::new(Authenticator {
            passwords,
            tokens,
            jwt,
            access: access_status_rx,
            clock,
        }),
        status: Arc::new(MemberStatus {
            id,
            cluster_id: identity.cluster_id,
            raft: raft_status_rx,
            store: store_status_rx,
            cluster: cluster_status_rx,
        }),
        disks: Disks {
            log: log_disk_rx,
            database: database_disk_rx,
            request_timeout: settings.request_timeout(),
        },
        lifecycle: Lifecycle::default(),
        promotions,
        contention,
        clock,
    };
    Ok(Actors {
        api,
        coordinator: coordinator.inbox(),
        mesh: mesh.inbox(),
        hand_over: raft_node.inbox(),
        closers: [store.inbox(), raft_node.inbox()],
    })
}
