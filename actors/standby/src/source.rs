//! Which cluster is the source. The replicated state names it, and each member reaches it with its own
//! settings.

use std::sync::{Arc, Mutex, PoisonError};

use quorate_proto::quorate::StandbyState;

use crate::remote::{Dial, RemoteCluster};

pub struct SourceLink {
    dial: Arc<dyn Dial>,
    /// From `--standby-of`.
    configured: Vec<String>,
    last: Mutex<Option<Arc<RemoteCluster>>>,
}

impl SourceLink {
    pub fn new(dial: Arc<dyn Dial>, configured: Vec<String>) -> Self {
        Self { dial, configured, last: Mutex::default() }
    }

    pub fn is_configured(&self) -> bool {
        !self.configured.is_empty()
    }

    /// After a hand-over, `--standby-of` may still name the cluster that this one first came from.
    pub fn endpoints<'a>(&'a self, state: &'a StandbyState) -> &'a [String] {
        if self.is_configured() && !state.handed_over {
            &self.configured
        } else {
            &state.source_endpoints
        }
    }

    /// All who ask share one connection.
    pub fn of(&self, state: &StandbyState) -> Arc<RemoteCluster> {
        let (endpoints, id) = (self.endpoints(state), state.source_cluster_id);
        let mut last = self.last.lock().unwrap_or_else(PoisonError::into_inner);
        last.take_if(|remote| !remote.is(endpoints, id));
        last.get_or_insert_with(|| Arc::new(self.other(endpoints.to_vec(), id))).clone()
    }

    /// A cluster that is not the source yet.
    pub fn other(&self, endpoints: Vec<String>, cluster_id: u64) -> RemoteCluster {
        RemoteCluster::new(self.dial.clone(), endpoints, cluster_id)
    }
}
