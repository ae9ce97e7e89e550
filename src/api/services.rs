//! Builds every service, and gives each the handles that it uses.

use std::path::PathBuf;
use std::sync::Arc;

use quorate_auth_store::Authenticator;
use quorate_coordinator::PromotionMetrics;
use quorate_messages::apply::{AwaitCompaction, Defragment};
use quorate_messages::consensus::{Propose, ReadBarrier};
use quorate_messages::lease::ListLeases;
use quorate_messages::membership::MembershipRequest;
use quorate_messages::peer::LeaderCall;
use quorate_messages::query::StoreQuery;
use quorate_messages::standby::StandbyRequest;
use quorate_messages::watch::{CountShareWatchers, CountWatchers, StreamMessage};
use quorate_mvcc_store::ReadPool;
use quorate_proto::etcdserverpb::auth_server::AuthServer;
use quorate_proto::etcdserverpb::cluster_server::ClusterServer;
use quorate_proto::etcdserverpb::kv_server::KvServer;
use quorate_proto::etcdserverpb::lease_server::LeaseServer;
use quorate_proto::etcdserverpb::maintenance_server::MaintenanceServer;
use quorate_proto::health::health_server::HealthServer;
use quorate_proto::quoratepb::inspect_server::InspectServer;
use quorate_proto::quoratepb::limits_server::LimitsServer;
use quorate_proto::quoratepb::standby_server::StandbyServer;
use quorate_proto::v3electionpb::election_server::ElectionServer;
use quorate_proto::v3lockpb::lock_server::LockServer;
use quorate_runtime::fairness::Contention;
use quorate_runtime::{Batch, Clock, Inbox, Metrics};
use quorate_standby::SourceLink;
use tonic::codec::CompressionEncoding;

use super::auth::AuthService;
use super::cluster::ClusterService;
use super::concurrency::{ElectionService, LockService, Queues};
use super::handles::{
    Admission, Callers, Disks, Leader, LeaseCalls, Lifecycle, Linearizer, MemberStatus,
    Permissions, Proposer, RequestMetrics, Shares, SourceCalls, UserLimits, WatchStreams,
};
use super::health::HealthService;
use super::http::probes::{ProbeMetrics, Probes};
use super::inspect::{InspectService, PacedWalks};
use super::kv::{KvService, RangeMetrics};
use super::lease::LeaseService;
use super::limits::{LimitsService, register_quota_metrics};
use super::maintenance::{BackupStreams, MaintenanceService};
use super::middleware::Middleware;
use super::standby::StandbyService;
use super::watch::WatchService;
use crate::config::Settings;
use crate::rpc::{
    Deadlines, LimitReports, Methods, Observers, ResponseBudget, named, reflection, watch_wire,
};
use crate::telemetry::{AuditLog, RateLimit, Sampling};

/// What the API is built from. It is taken apart here, and nothing holds it afterwards.
pub struct Dependencies {
    pub proposals: Inbox<Batch<Propose>>,
    pub barriers: Inbox<Batch<ReadBarrier>>,
    pub membership: Inbox<MembershipRequest>,
    pub forwarder: Inbox<Batch<LeaderCall>>,
    pub lessor: Inbox<ListLeases>,
    pub watch_hub: Inbox<StreamMessage>,
    pub watchers: Inbox<CountWatchers>,
    pub share_watchers: Inbox<CountShareWatchers>,
    pub compactions: Inbox<AwaitCompaction>,
    pub defragment: Inbox<Defragment>,
    pub queries: Inbox<StoreQuery>,
    pub standby: Inbox<StandbyRequest>,
    pub source: Arc<SourceLink>,
    pub pool: ReadPool,
    pub spool_dir: PathBuf,
    pub authenticator: Arc<Authenticator>,
    pub status: Arc<MemberStatus>,
    pub disks: Disks,
    pub lifecycle: Lifecycle,
    pub promotions: PromotionMetrics,
    pub contention: Arc<Contention>,
    pub clock: Clock,
}

pub fn build(
    with: Dependencies,
    settings: &Settings,
    audit: Option<AuditLog>,
    metrics: &Metrics,
) -> (Middleware, Probes) {
    let Dependencies { pool, authenticator, status, disks, lifecycle, contention, clock, .. } =
        with;
    let deadlines = Deadlines { clock, request_timeout: settings.request_timeout() };
    let (budget, requests) = (ResponseBudget::default(), Arc::new(RequestMetrics::new(metrics)));
    let leader = Arc::new(Leader { forwarder: with.forwarder.into() });
    let access = authenticator.access.clone();
    let source = Arc::new(SourceCalls {
        link: with.source,
        status: status.clone(),
        access: access.clone(),
        deadlines,
        failures: RateLimit::per_second(1),
    });
    let barriers = with.barriers.into();
    let linearizer =
        Arc::new(Linearizer::new(barriers, status.clone(), source.clone(), deadlines, metrics));
    let (shares, reports) = (Arc::new(Shares::default()), Arc::new(LimitReports::new(metrics)));
    let user_limits = Arc::new(UserLimits {
        status: status.clone(),
        access: access.clone(),
        reports: reports.clone(),
        clock,
        meters: Default::default(),
    });
    let permissions = Arc::new(Permissions { access, linearizer: linearizer.clone() });
    let watches = Arc::new(WatchStreams::new(with.watch_hub, status.clone()));
    let proposer = Arc::new(Proposer {
        raft_node: with.proposals.into(),
        admission: Admission::new(contention.clone(), metrics),
        limits: reports,
        permissions: permissions.clone(),
        status: status.clone(),
        deadlines,
        source: source.clone(),
        pool: pool.clone(),
        request_bytes_max: settings.max_request_bytes.0,
        data_bytes_max: settings.data_bytes_max(),
        requests: requests.clone(),
        failures: metrics.counter(
            "etcd_server_proposals_failed_total",
            "Proposals that were dropped, or had no outcome in time.",
        ),
    });

    let kv = Arc::new(KvService {
        proposer: proposer.clone(),
        permissions: permissions.clone(),
        status: status.clone(),
        pool: pool.clone(),
        budget: budget.clone(),
        compactions: with.compactions,
        max_txn_ops: settings.max_txn_ops,
        requests,
        ranges: RangeMetrics::new(metrics),
    });
    let watch = WatchService {
        streams: watches.clone(),
        permissions: permissions.clone(),
        limits: user_limits.clone(),
    };
    let leases = Arc::new(LeaseService {
        proposer: proposer.clone(),
        calls: Arc::new(LeaseCalls {
            leader: leader.clone(),
            source: source.clone(),
            linearizer: linearizer.clone(),
            proposer: proposer.clone(),
            status: status.clone(),
        }),
        linearizer: linearizer.clone(),
        permissions: permissions.clone(),
        status: status.clone(),
        pool: pool.clone(),
        budget,
        lessor: with.lessor,
        ttl_min_s: settings.min_lease_ttl_s(),
    });
    let cluster = ClusterService {
        leader,
        linearizer: linearizer.clone(),
        status: status.clone(),
        promotions: with.promotions,
    };
    let observers = Arc::new(Observers::new(settings, audit));
    let walks = Arc::new(PacedWalks {
        pool: pool.clone(),
        linearizer: linearizer.clone(),
        permissions: permissions.clone(),
        election_timeout: settings.election_timeout.0,
        turn: Default::default(),
    });
    let inspect = InspectService { walks, watch_hub: with.watchers, observers: observers.clone() };
    register_quota_metrics(metrics, pool.reader().clone());
    let limits = LimitsService {
        proposer: proposer.clone(),
        linearizer: linearizer.clone(),
        pool: pool.clone(),
        users: user_limits.clone(),
        shares: shares.clone(),
        watch_hub: with.share_watchers,
        election_timeout: settings.election_timeout.0,
    };
    let maintenance = MaintenanceService {
        proposer: proposer.clone(),
        linearizer: linearizer.clone(),
        status: status.clone(),
        disks: disks.clone(),
        pool,
        backups: BackupStreams::new(with.spool_dir, metrics),
        raft_node: with.membership,
        store: with.defragment,
        queries: with.queries,
        deadlines,
        election_timeout: settings.election_timeout.0,
        quota_bytes: settings.quota_bytes(),
        hash_seconds: metrics.histogram(
            "etcd_mvcc_hash_duration_seconds",
            "How long each Hash took.",
            (0.01, 15),
        ),
    };
    let auth = AuthService {
        failed_logins: RateLimit::per_second(10),
        proposer,
        source,
        authenticator: authenticator.clone(),
        linearizer: linearizer.clone(),
        permissions: permissions.clone(),
        status: status.clone(),
        deadlines,
    };
    let queues = Arc::new(Queues {
        kv: kv.clone(),
        leases: leases.clone(),
        watches,
        status: status.clone(),
        lifecycle: lifecycle.clone(),
        deadlines,
    });

    macro_rules! serve {
        ($server:expr) => {
            named(
                $server
                    .max_decoding_message_size(settings.max_message_bytes())
                    .accept_compressed(CompressionEncoding::Gzip)
                    .send_compressed(CompressionEncoding::Gzip),
            )
        };
    }
    let mut services = vec![
        serve!(KvServer::from_arc(kv.clone())),
        watch_wire::service(settings.max_message_bytes(), move |request| watch.watch(request)),
        serve!(LeaseServer::from_arc(leases)),
        serve!(ClusterServer::new(cluster)),
        serve!(MaintenanceServer::new(maintenance)),
        serve!(AuthServer::new(auth)),
        serve!(LockServer::new(LockService(queues.clone()))),
        serve!(ElectionServer::new(ElectionService(queues))),
        serve!(InspectServer::new(inspect)),
        serve!(LimitsServer::new(limits)),
        serve!(StandbyServer::new(StandbyService { actor: with.standby })),
        serve!(HealthServer::new(HealthService { lifecycle: lifecycle.clone() })),
    ];
    services.extend(reflection());

    let client_cert_auth = settings.client_cert_auth;
    let middleware = Middleware {
        methods: Methods::new(services, metrics, settings.metrics),
        sampling: Arc::new(Sampling::new(settings)),
        observers,
        deadlines,
        callers: Arc::new(Callers {
            authenticator,
            linearizer,
            shares,
            contention,
            client_cert_auth,
        }),
        limits: user_limits,
        permissions,
        status: status.clone(),
        lifecycle: lifecycle.clone(),
        election_timeout: settings.election_timeout.0,
    };
    let metrics = ProbeMetrics::new(metrics);
    (middleware, Probes { kv, status, disks, lifecycle, deadlines, metrics })
}
