//! Answers other actors' questions about the store, on the pool of readers. It is an actor apart from
//! the store's, so that no question waits for a long apply.

use actix::prelude::*;
use prometheus::Histogram;
use quorate_messages::Reply;
use quorate_messages::query::{Question, StoreQuery};
use quorate_model::{Error, Revision};
use quorate_proto::etcdserverpb::{HashKvResponse, ResponseHeader};
use quorate_proto::quorate::HashQuery;
use quorate_runtime::{Fault, Halt, Lifeline, Metrics, receives};

use crate::{ReadPool, ReadView, StoreError};

impl ReadView {
    pub fn answer(&self, question: Question) -> Result<(), Fault> {
        match question {
            Question::MayRenew(id, account, reply) => {
                respond(reply, || self.check_lease_keys(id, account.writable()))
            }
            Question::LeaseKeys(id, reply) => respond(reply, || Ok(self.lease_keys(id)?)),
            Question::Hash(query, reply) => respond(reply, || self.hash_response(query)),
            Question::CountQuota(reply) => respond(reply, || Ok(self.count_quota()?)),
            Question::HashedCompactions(reply) => {
                respond(reply, || Ok(self.hashed_compactions().collect()))
            }
        }
    }

    fn hashed_compactions(&self) -> impl Iterator<Item = Revision> {
        self.compaction_hashes().iter().map(|hash| hash.revision)
    }

    fn hash_response(&self, query: HashQuery) -> Result<HashKvResponse, StoreError> {
        if query.digest_index != 0 {
            let (index, hash) = self.view.digest;
            let response = HashKvResponse { hash, ..Default::default() };
            return if index.0 == query.digest_index {
                Ok(response)
            } else {
                Err(Error::Compacted.into())
            };
        }
        let at = Revision(query.revision);
        if query.at_compaction && !self.hashed_compactions().any(|revision| revision == at) {
            return Err(Error::Compacted.into());
        }
        let hash = self.hash_kv(at)?;
        Ok(HashKvResponse {
            header: Some(ResponseHeader { revision: self.revision().0, ..Default::default() }),
            hash: hash.hash,
            compact_revision: hash.compacted.0,
            hash_revision: hash.revision.0,
        })
    }
}

fn respond<T>(reply: Reply<T>, read: impl FnOnce() -> Result<T, StoreError>) -> Result<(), Fault> {
    if reply.is_abandoned() {
        return Ok(());
    }
    match read() {
        Ok(answer) => reply.send(Ok(answer)),
        Err(StoreError::Refused(error)) => reply.send(Err(error)),
        Err(StoreError::Broken(fault)) => {
            reply.send(Err(Error::Corrupt));
            return Err(fault);
        }
    }
    Ok(())
}

pub struct QueryRunner {
    pool: ReadPool,
    hash_seconds: Histogram,
    _lifeline: Lifeline,
}

impl QueryRunner {
    pub fn new(pool: ReadPool, metrics: &Metrics, halt: &Halt) -> Self {
        let hash_seconds = metrics.histogram(
            "etcd_mvcc_hash_rev_duration_seconds",
            "How long each HashKV took.",
            (0.01, 15),
        );
        Self { pool, hash_seconds, _lifeline: halt.lifeline("query runner") }
    }
}

receives!(QueryRunner: StoreQuery);

impl Actor for QueryRunner {
    type Context = Context<Self>;
}

impl Handler<StoreQuery> for QueryRunner {
    type Result = ();

    fn handle(&mut self, StoreQuery { envelope, question }: StoreQuery, _: &mut Context<Self>) {
        let timer = matches!(question, Question::Hash(..)).then(|| self.hash_seconds.start_timer());
        let pool = self.pool.clone();
        actix::spawn(async move {
            let _timer = timer;
            // If it fails, the pool has stopped the member, and the dropped reply tells whoever asked.
            let _ = match question {
                Question::MayRenew(..) => {
                    pool.read_urgently(&envelope, |store| Ok(store.answer(question)?)).await
                }
                _ => pool.read_blocking(&envelope, |store| Ok(store.answer(question)?)).await,
            };
        });
    }
}
