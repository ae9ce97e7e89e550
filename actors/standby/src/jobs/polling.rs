//! Copies what a watch does not show, and lifts the fences of abandoned promotions.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::time::Duration;

use quorate_model::{Fence, Revision};
use quorate_proto::quorate::command::Kind;
use quorate_proto::quorate::{AuthChange, AuthTable, CopiedLeases, auth_change, source_change};
use quorate_proto::quoratepb::StandbyPhase;

use super::LeaderJobs;

/// Requests wait for new rights, so these are asked for more often than the rest.
const RIGHTS_INTERVAL: Duration = Duration::from_millis(250);
const INTERVAL: Duration = Duration::from_secs(1);
const KNOWN_LEASES_PER_POLL: usize = 16;
const LEASES_PER_ENTRY: usize = 10_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LeaseLookup {
    New,
    /// A lease may have been revoked, and granted again with its id and another TTL. So each poll also
    /// looks up a few known ones, in rotation.
    NewAndSome,
    All,
}

impl LeaderJobs {
    pub(super) async fn poll(&self) {
        let jobs = &self.jobs;
        let is_seeded = || jobs.state().phase() != StandbyPhase::Seeding;
        let leases = async || {
            if is_seeded() { self.copy_leases(LeaseLookup::NewAndSome).await } else { Ok(()) }
        };
        let compaction = async || if is_seeded() { self.copy_compaction().await } else { Ok(()) };
        let passwords = async || if is_seeded() { self.copy_passwords().await } else { Ok(()) };
        tokio::join!(
            jobs.repeat("copy the source's users and roles", RIGHTS_INTERVAL, async || self
                .copy_rights()
                .await),
            jobs.repeat("copy the source's password hashes", RIGHTS_INTERVAL, passwords),
            jobs.repeat("copy the source's leases", INTERVAL, leases),
            jobs.repeat("copy the source's compaction point", INTERVAL, compaction),
            jobs.repeat("write to the source", Duration::ZERO, async || self.lift_fences().await),
        );
    }

    async fn copy_rights(&self) -> Result<(), String> {
        let own = self.jobs.access.borrow().version();
        let source = self.jobs.source();
        if source.auth_version().await? > own {
            self.replace_auth(source.rights().await?).await?;
        }
        Ok(())
    }

    async fn copy_passwords(&self) -> Result<(), String> {
        if !self.jobs.access.borrow().passwords_are_stale {
            return Ok(());
        }
        tracing::info!("standby: taking the source's password hashes from a new snapshot");
        let snapshot = self.jobs.download(|_, _| {}).await?;
        self.replace_auth(self.jobs.read_local(|local| local.read_auth_table(snapshot)).await?)
            .await
    }

    async fn replace_auth(&self, table: AuthTable) -> Result<(), String> {
        self.commit(Kind::Auth(AuthChange { kind: Some(auth_change::Kind::Replace(table)) })).await
    }

    pub(super) async fn copy_compaction(&self) -> Result<(), String> {
        let own = self.jobs.store.borrow().compacted;
        let Some(point) = self.jobs.source().compacted_after(own).await? else { return Ok(()) };
        self.compact(point).await
    }

    pub(super) async fn compact(&self, Revision(point): Revision) -> Result<(), String> {
        self.copy(source_change::Kind::Compact(point)).await
    }

    pub(super) async fn copy_leases(&self, lookup: LeaseLookup) -> Result<(), String> {
        let (mut last_known, source) = (self.jobs.lease_turn.lock().await, self.jobs.source());
        let own = self.jobs.read_local(|local| local.leases()).await?;
        let listed = source.lease_ids().await?;
        let gone = Vec::from_iter(own.iter().map(|own| own.id.0).filter(|id| !listed.contains(id)));
        // A checkpoint is from before a hand-over, and would shorten the lease at the next promotion.
        let settled = own.iter().filter(|own| !own.is_provisional() && own.spent.is_zero());
        let settled = BTreeMap::from_iter(settled.map(|own| (own.id.0, own.ttl.as_secs() as i64)));
        let count = match lookup {
            LeaseLookup::New => 0,
            LeaseLookup::NewAndSome => KNOWN_LEASES_PER_POLL,
            LeaseLookup::All => settled.len(),
        };
        let later = settled.range((Bound::Excluded(*last_known), Bound::Unbounded));
        let mut asked = Vec::from_iter(
            later.chain(settled.range(..=*last_known)).take(count).map(|(id, _)| *id),
        );
        *last_known = asked.last().copied().unwrap_or(*last_known);
        asked.extend(listed.into_iter().filter(|id| !settled.contains_key(id)));
        let mut changed = Vec::from_iter(source.granted_ttls(asked).await?);
        changed.retain(|(id, ttl_s)| settled.get(id) != Some(ttl_s));

        let (mut changed, mut gone) =
            (changed.chunks(LEASES_PER_ENTRY), gone.chunks(LEASES_PER_ENTRY));
        while changed.len() + gone.len() > 0 {
            let ttls_s = changed.next().unwrap_or_default().iter().copied().collect();
            let gone = gone.next().unwrap_or_default().to_vec();
            self.copy(source_change::Kind::Leases(CopiedLeases { ttls_s, gone })).await?;
        }
        Ok(())
    }

    /// A fence can be raised late, by a request that had timed out or by a deposed leader. So this looks
    /// at once when the phase changes, and then again and again.
    async fn lift_fences(&self) -> Result<(), String> {
        let mut cluster = self.jobs.cluster.clone();
        // The borrow ends first: a second one would wait behind a sender that waits for it.
        let state = cluster.borrow_and_update().standby_state();
        let source = self.jobs.source();
        let fences =
            Vec::from_iter(source.corrupt_alarms().await?.iter().filter_map(Fence::from_alarm));
        for fence in fences.iter().filter(|fence| fence.is_abandoned_by(&state)) {
            source.lift(*fence).await?;
            tracing::info!("standby: lifted the fence of an abandoned promotion");
        }
        if fences.iter().any(|fence| !fence.is_raised_by(&state)) {
            return Err("another standby has fenced it, and has probably taken over, so this one's data is \
                        stale; start it again with empty data directories, as a standby of that one"
                .into());
        }
        let _ = tokio::time::timeout(INTERVAL, cluster.changed()).await;
        Ok(())
    }
}
