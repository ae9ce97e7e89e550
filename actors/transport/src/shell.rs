//! Runs one peer's [`Link`] as an actor.

use std::sync::Arc;
use std::time::Duration;

use actix::prelude::*;
use prometheus::IntCounter;
use quorate_messages::consensus::PeerEvent;
use quorate_messages::peer::LeaderCall;
use quorate_messages::{Lifeline, MemberId, Term, Time, one_way, opens_letters};
use quorate_proto::quorate::{Answer, PeerBatch, peer_message::Kind};
use tokio::io::{AsyncReadExt, WriteHalf};

use crate::calls::Calls;
use crate::handshake::Line;
use crate::mesh::{Dialled, Shared};
use crate::wire::{self, WireError};
use crate::{Connection, Link, LinkEffect, snapshot};

const PING_INTERVAL: Duration = Duration::from_secs(1);

pub enum ForPeer {
    Messages(Vec<Kind>),
    Snapshot(Term),
    Call(LeaderCall),
    Answered(Answer),
    /// A ping that was sent at this time has come back.
    Echoed(Time),
    /// The peer has dialled this member, so it is up. It says that it is at these URLs.
    Seen(Vec<String>),
    /// The member list has new URLs for the peer.
    Moved(Vec<String>),
    Retire,
}

one_way!(ForPeer => |message, visit| if let ForPeer::Call(call) = message {
    visit(call.envelope.trace);
});

struct Advance;

one_way!(Advance);

pub struct Transport {
    peer: MemberId,
    urls: Vec<String>,
    /// Where the peer says it is, beyond `urls`. It may have moved while this member was away.
    claimed_urls: Vec<String>,
    /// Which of all those is in use. A failure moves on to the next.
    turn: usize,
    shared: Arc<Shared>,
    link: Link,
    advance_due: bool,
    calls: Calls,
    /// Absent while there is no connection, and while a write has it.
    writer: Option<WriteHalf<Box<dyn Connection>>>,
    /// The connection's futures, which end together.
    writing: Option<SpawnHandle>,
    watching: Option<SpawnHandle>,
    snapshot: Option<SpawnHandle>,
    /// A failure is logged once, not at every retry.
    last_failure: Option<String>,
    sent_bytes: IntCounter,
    lifeline: Lifeline,
}

impl Transport {
    pub fn new(peer: MemberId, urls: Vec<String>, shared: Arc<Shared>) -> Self {
        Self {
            peer,
            urls,
            claimed_urls: Vec::new(),
            turn: 0,
            link: Link::default(),
            advance_due: false,
            calls: Calls::new(shared.site.seed),
            writer: None,
            writing: None,
            watching: None,
            snapshot: None,
            last_failure: None,
            sent_bytes: shared.series.sent_bytes.with_label_values(&[peer.to_string()]),
            lifeline: shared.halt.lifeline("transport"),
            shared,
        }
    }

    fn url(&self) -> String {
        let all = [&self.urls[..], &self.claimed_urls[..]].concat();
        all.get(self.turn % all.len().max(1)).cloned().unwrap_or_default()
    }

    fn advance(&mut self, ctx: &mut Context<Self>) {
        match self.link.next_effect() {
            Some(LinkEffect::Connect) => self.connect(ctx),
            Some(LinkEffect::Write(batch)) => self.write(batch, ctx),
            None => {}
        }
    }

    fn connect(&mut self, ctx: &mut Context<Self>) {
        let (shared, url, peer) = (self.shared.clone(), self.url(), self.peer);
        let dial = async move { (Line::dial_member(&shared.site, &url, peer, None).await, url) };
        ctx.spawn(dial.into_actor(self).map(move |(result, url), this, ctx| {
            let failure = result.map(|line| this.connected(line.connection, ctx)).err();
            failure.iter().for_each(|error| this.failed(error, ctx));
            this.shared.mesh.do_send(Dialled { peer, url, failure });
        }));
    }

    fn connected(&mut self, connection: Box<dyn Connection>, ctx: &mut Context<Self>) {
        tracing::info!(peer = %self.peer, url = self.url(), "connected to a peer");
        self.last_failure = None;
        self.shared.series.set_connected(self.peer, true);
        let (mut reader, writer) = tokio::io::split(connection);
        // The peer never writes here, so a read ends only with the connection. Without it the
        // next message, perhaps a vote, would be lost in finding that out.
        let closed = async move { reader.read_u8().await };
        let closed =
            closed.into_actor(self).map(|_, this, ctx| this.failed(&WireError::Closed, ctx));
        self.watching = Some(ctx.spawn(closed));
        self.ready(writer, ctx);
    }

    fn ready(&mut self, writer: WriteHalf<Box<dyn Connection>>, ctx: &mut Context<Self>) {
        (self.writer, self.writing) = (Some(writer), None);
        self.link.ready();
        self.advance(ctx);
    }

    fn write(&mut self, batch: PeerBatch, ctx: &mut Context<Self>) {
        let mut writer = self.writer.take().expect("the link writes only when it is ready");
        let write =
            async move { wire::write(&mut writer, &batch).await.map(|sent| (writer, sent)) };
        self.writing =
            Some(ctx.spawn(write.into_actor(self).map(|result, this, ctx| match result {
                Ok((writer, sent)) => {
                    this.sent_bytes.inc_by(sent as u64);
                    this.ready(writer, ctx);
                }
                Err(error) => this.failed(&error.into(), ctx),
            })));
    }

    fn failed(&mut self, error: &WireError, ctx: &mut Context<Self>) {
        let error = error.to_string();
        if self.last_failure.as_ref() != Some(&error) {
            tracing::warn!(peer = %self.peer, url = self.url(), error, "cannot reach a peer");
        }
        self.last_failure = Some(error);
        self.writer = None;
        for future in [self.writing.take(), self.watching.take()].into_iter().flatten() {
            ctx.cancel_future(future);
        }
        self.turn += 1;
        self.shared.series.set_connected(self.peer, false);
        self.report_loss();
        ctx.run_later(self.link.failed(), |this, ctx| {
            this.link.retry();
            this.advance(ctx);
        });
    }

    fn enqueue(&mut self, messages: Vec<Kind>) {
        if !self.link.enqueue(messages) {
            self.report_loss();
        }
    }

    fn report_loss(&self) {
        self.shared.series.send_failures.with_label_values(&[self.peer.to_string()]).inc();
        self.shared.outputs.raft_node.do_send(PeerEvent::Unreachable(self.peer));
    }

    fn ping(&mut self, ctx: &mut Context<Self>) {
        if self.watching.is_some() {
            self.enqueue(vec![Kind::Ping(self.shared.site.clock.now().0.as_nanos() as u64)]);
        }
        self.advance(ctx);
        ctx.run_later(PING_INTERVAL, Self::ping);
    }

    /// Raft asks again only once it has stopped waiting for the last one.
    fn send_snapshot(&mut self, term: Term, ctx: &mut Context<Self>) {
        let (shared, url, to) = (self.shared.clone(), self.url(), self.peer);
        let transfer = async move { snapshot::give(&shared, &url, to, term).await };
        if let Some(outdated) = self.snapshot.replace(ctx.spawn(transfer.into_actor(self))) {
            ctx.cancel_future(outdated);
        }
    }
}

opens_letters!(Transport: ForPeer);

impl Actor for Transport {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.ping(ctx);
    }
}

impl Handler<ForPeer> for Transport {
    type Result = ();

    fn handle(&mut self, message: ForPeer, ctx: &mut Context<Self>) {
        match message {
            ForPeer::Messages(messages) => self.enqueue(messages),
            ForPeer::Snapshot(term) => self.send_snapshot(term, ctx),
            ForPeer::Call(call) => {
                let call = self.calls.start(call, self.shared.site.clock.now());
                self.enqueue(vec![call]);
            }
            ForPeer::Answered(answer) => self.calls.answered(answer),
            ForPeer::Seen(mut urls) => {
                urls.retain(|url| !self.urls.contains(url));
                self.claimed_urls = urls;
                self.link.retry();
            }
            // An open connection goes on until the peer restarts at its new place.
            ForPeer::Moved(urls) => {
                let former = std::mem::replace(&mut self.urls, urls);
                (self.claimed_urls, self.turn) = (former, 0);
            }
            ForPeer::Echoed(sent) => {
                let seconds = &self.shared.series.round_trip_seconds;
                let took = self.shared.site.clock.now() - sent;
                seconds.with_label_values(&[self.peer.to_string()]).observe(took.as_secs_f64());
            }
            ForPeer::Retire => {
                self.shared.series.forget(self.peer);
                return self.lifeline.retire(ctx);
            }
        }
        // This is handled once the mailbox is empty, so all that was in it shares one write.
        if !std::mem::replace(&mut self.advance_due, true) {
            ctx.notify(Advance);
        }
    }
}

impl Handler<Advance> for Transport {
    type Result = ();

    fn handle(&mut self, _: Advance, ctx: &mut Context<Self>) {
        self.advance_due = false;
        self.advance(ctx);
    }
}
