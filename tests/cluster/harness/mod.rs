//! Starts clusters of real processes, and waits for conditions.

mod member;

use std::ops::Index;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use etcd_client::{Client, GetOptions, MemberAddOptions};

pub use member::{Member, peer_url};

/// Far more than anything should take, since tests share a machine.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub async fn until<T>(what: &str, mut attempt: impl AsyncFnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = attempt().await {
            return value;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

pub async fn soon<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, work).await.expect("gave up waiting")
}

/// A loopback address that no other test uses, in this process or another, so ports never collide.
pub fn own_host() -> String {
    static NEXT: AtomicU32 = AtomicU32::new(1);
    let number = (std::process::id() % 16_000 + 100) << 10 | NEXT.fetch_add(1, Ordering::Relaxed);
    std::net::Ipv4Addr::from(127 << 24 | number).to_string()
}

/// The gRPC code and text of a failed call.
pub fn refusal<T: std::fmt::Debug>(result: Result<T, etcd_client::Error>) -> (tonic::Code, String) {
    match result {
        Err(etcd_client::Error::GRpcStatus(status)) => (status.code(), status.message().to_owned()),
        other => panic!("expected a refusal, got {other:?}"),
    }
}

/// As [`refusal`], for a test that minds only the text.
pub fn refusal_text<T: std::fmt::Debug>(result: Result<T, etcd_client::Error>) -> String {
    refusal(result).1
}

pub async fn keys(client: &mut Client, prefix: &str) -> Vec<String> {
    let options = GetOptions::new().with_prefix().with_keys_only();
    let found = client.get(prefix, Some(options)).await.unwrap();
    found.kvs().iter().map(|kv| kv.key_str().unwrap().to_owned()).collect()
}

pub struct Cluster {
    pub members: Vec<Member>,
}

impl Cluster {
    /// `settings` are lines of YAML for every member.
    pub fn prepare(size: usize, settings: &str) -> Self {
        let hosts: Vec<_> = (0..size).map(|_| own_host()).collect();
        let founder = |(n, host): (usize, &String)| format!("m{n}={}", member::peer_url(host));
        let founders = hosts.iter().enumerate().map(founder).collect::<Vec<_>>().join(",");
        let settings = format!("initial-cluster: {founders}\n{settings}\n");
        let member = |(n, host)| Member::new(&format!("m{n}"), host, &settings);
        Self { members: hosts.into_iter().enumerate().map(member).collect() }
    }

    pub async fn start(size: usize, settings: &str) -> Self {
        let mut cluster = Self::prepare(size, settings);
        cluster.start_all().await;
        cluster
    }

    pub async fn start_all(&mut self) {
        self.members.iter_mut().filter(|member| !member.is_running()).for_each(Member::spawn);
        for member in &self.members {
            member.healthy().await;
        }
    }

    /// Announces a member through member `through`, and returns its number and id. It is not started.
    pub async fn add(&mut self, through: usize, learner: bool, settings: &str) -> (usize, u64) {
        let (number, host) = (self.members.len(), own_host());
        let options = learner.then(|| MemberAddOptions::new().with_is_learner());
        let added =
            self[through].client().await.member_add([peer_url(&host)], options).await.unwrap();
        let (id, name) = (added.member().unwrap().id(), format!("m{number}"));
        let listed = added.member_list().iter().map(|member| {
            let name = if member.id() == id { &name } else { member.name() };
            format!("{name}={}", member.peer_urls()[0])
        });
        let listed = listed.collect::<Vec<_>>().join(",");
        let settings =
            format!("initial-cluster: {listed}\ninitial-cluster-state: existing\n{settings}\n");
        self.members.push(Member::new(&name, host, &settings));
        (number, id)
    }

    /// The members' numbers, the leader's first.
    pub async fn roles(&self) -> [usize; 3] {
        until("a member leads", async || {
            for (n, member) in self.members.iter().enumerate().filter(|(_, m)| m.is_running()) {
                if member.metric("etcd_server_is_leader").await == 1.0 {
                    return Some([n, (n + 1) % 3, (n + 2) % 3]);
                }
            }
            None
        })
        .await
    }

    /// Waits until every running member has the same revision and the same hash.
    pub async fn converged(&self) {
        until("the members agree", async || {
            let mut hashes = Vec::new();
            for member in self.members.iter().filter(|member| member.is_running()) {
                let hash = member.client().await.hash_kv(0).await.ok()?;
                hashes.push((hash.header()?.revision(), hash.hash()));
            }
            hashes.iter().all(|hash| *hash == hashes[0]).then_some(())
        })
        .await;
    }
}

impl Index<usize> for Cluster {
    type Output = Member;

    fn index(&self, n: usize) -> &Member {
        &self.members[n]
    }
}
