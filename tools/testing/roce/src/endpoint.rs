// SPDX-License-Identifier: GPL-2.0

//! A QP and its host, run as the driver runs them.

mod batches;

pub use batches::Datagram;

use crate::adapter::Adapter;
use crate::c_driver::CDriver;
use crate::model::Model;
use crate::{Node, Payload, MS};
use roce::wire::{Extension, Nak, Service, Syndrome};
use roce::{responder_resources, Access, Blocked, Changes, Mtu, Nanos, Packet, Progress, Psn, Qp};
use roce::{QpType, Qpn, Range, ResponderResource, State};

/// A budget that any burst fits.
const FULL_BUDGET: u32 = 64;

/// How often a QP is run while it waits for a page, as in the driver.
const PAGE_POLL: Nanos = 2 * MS;

/// The usual settings of a test program.
pub fn settings() -> Changes {
    Changes {
        receive_psn: Some(Psn::new(0)),
        send_psn: Some(Psn::new(0)),
        mtu: Mtu::new(1024),
        access: Some(Access(u32::MAX)),
        qkey: Some(0x1111),
        timeout: Some(14),
        retry_count: Some(7),
        rnr_retry: Some(7),
        min_rnr_timer: Some(12),
        max_rd_atomic: Some(16),
        max_dest_rd_atomic: Some(16),
        ..Changes::default()
    }
}

/// Who speaks the protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Engine {
    /// The real transport.
    Ours(QpType),
    /// An RC QP of ours that takes its receives from an SRQ, and so gives no credits.
    Shared,
    /// A model of an RC QP of the C driver.
    CDriver,
    /// A model of an RC QP of a hardware adapter.
    Adapter {
        /// It asks for an ACK on every packet, not only at the end of a message.
        always_asks: bool,
    },
}

/// One end of a connection.
pub struct Endpoint {
    pub node: Node,
    /// The real transport. If a model speaks for this end, it only holds the settings.
    pub qp: Qp,
    /// How many packets one turn may handle. If that leaves work, the next has enough for a burst.
    pub budget: u32,
    /// How long a page takes to come once an access has blocked. See [`Node::blocking`].
    pub page_in_time: Nanos,
    /// When the page that an access is waiting for will be there.
    paged_in_at: Option<Nanos>,
    /// The packet that waits for that page, and those that have come since.
    backlog: Vec<Packet<Payload>>,
    /// The last turn left work for the next.
    is_behind: bool,
    model: Option<Box<dyn Model>>,
    /// The PSN of the last sequence NAK that this end sent.
    last_nak: Option<Psn>,
}

impl Endpoint {
    /// An endpoint in RTS.
    pub fn new(engine: Engine, number: Qpn, settings: &Changes, seed: u64) -> Self {
        let kind = match engine {
            Engine::Ours(kind) => kind,
            _ => QpType::Rc,
        };
        let mut endpoint = Self {
            node: Node::new(seed),
            qp: Qp::new(kind, number, engine == Engine::Shared),
            budget: FULL_BUDGET,
            page_in_time: 0,
            paged_in_at: None,
            backlog: Vec::new(),
            is_behind: false,
            model: None,
            last_nak: None,
        };
        endpoint.bring_up(settings, State::Rts);
        let qp = &endpoint.qp;
        endpoint.model = match engine {
            Engine::Ours(_) | Engine::Shared => None,
            Engine::CDriver => Some(Box::new(CDriver::new(qp))),
            Engine::Adapter { always_asks } => Some(Box::new(Adapter::new(qp, always_asks))),
        };
        // The models know nothing of memory that blocks.
        endpoint.node.may_sleep = endpoint.model.is_some();
        endpoint
    }

    /// Whether the real transport speaks for it, and not a model.
    pub fn is_ours(&self) -> bool {
        self.model.is_none()
    }

    /// Resets the QP, and takes it through the states up to `last`.
    pub fn bring_up(&mut self, settings: &Changes, last: State) {
        self.enter(State::Reset);
        let resources = responder_resources(settings.max_dest_rd_atomic.unwrap_or(0));
        self.node.resources = vec![ResponderResource::default(); resources];
        for state in [State::Init, State::Rtr, State::Rts] {
            if self.qp.state() == last {
                break;
            }
            self.modify(&Changes {
                state: Some(state),
                ..*settings
            });
        }
    }

    /// Changes the QP's state and nothing else.
    pub fn enter(&mut self, state: State) {
        self.modify(&Changes {
            state: Some(state),
            ..Changes::default()
        });
    }

    pub fn modify(&mut self, changes: &Changes) {
        self.qp.modify(changes, &mut self.node);
        if changes.state == Some(State::Reset) {
            self.node.reset();
            self.last_nak = None;
        }
    }

    /// Tells the QP that the host's own queue has dropped some of its packets.
    pub fn report_local_drop(&mut self, now: Nanos) {
        self.qp.congested(now, &self.node.config);
    }

    /// Begins a turn by handing over what has arrived. Some packets go together as batches.
    pub fn receive(&mut self, now: Nanos, datagrams: &[Datagram]) {
        if self.paged_in_at.is_some_and(|time| time <= now) {
            self.paged_in_at = None;
            self.node.may_sleep = true;
        }
        let mut packets = std::mem::take(&mut self.backlog);
        packets.extend(datagrams.iter().filter_map(Datagram::parse));
        let mut rest = &packets[..];
        while !rest.is_empty() {
            let batch = batches::join_some(rest, &mut self.node.random);
            let Ok(taken) = self.receive_batch(now, &batch) else {
                self.backlog = rest.to_vec();
                return;
            };
            assert!((1..=batch.count).contains(&taken));
            self.node.batched.received += taken - 1;
            rest = &rest[taken as usize..];
        }
    }

    /// Returns how many packets of the batch were taken, unless the first must wait for a page.
    fn receive_batch(&mut self, now: Nanos, batch: &Packet<Payload>) -> Result<u32, Blocked> {
        if let Some(model) = &mut self.model {
            match batch.headers.service {
                Service::Rc if batch.headers.operation.is_response() => {
                    model.response(now, batch, &mut self.node);
                }
                Service::Rc => model.request(batch, &mut self.node),
                // No model has congestion control.
                _ => {}
            }
            return Ok(1);
        }
        let result = self.qp.receive(now, batch, &mut self.node);
        if result.is_ok() || self.page_in_time > 0 {
            return result;
        }
        self.node.may_sleep = true;
        let taken = self.qp.receive(now, batch, &mut self.node);
        self.node.may_sleep = false;
        Ok(taken.expect("blocked where it may sleep"))
    }

    /// Ends a turn by sending what is due, and returns when the next turn is.
    pub fn advance(&mut self, now: Nanos) -> Option<Nanos> {
        if let Some(model) = &mut self.model {
            return model.advance(now, &mut self.node);
        }
        let budget = if self.is_behind {
            self.budget.max(FULL_BUDGET)
        } else {
            self.budget
        };
        let first_new = self.node.outbox.len();
        let progress = self.qp.advance(now, budget, &mut self.node);
        self.check_budget(first_new, budget);
        self.check_naks(first_new);
        assert!(
            !(progress.blocked && self.node.may_sleep),
            "blocked where it may sleep"
        );
        self.plan_next_turn(now, progress)
    }

    /// When to run the QP again, given what it has left undone.
    fn plan_next_turn(&mut self, now: Nanos, progress: Progress) -> Option<Nanos> {
        let is_blocked = progress.blocked || !self.backlog.is_empty();
        if is_blocked && self.page_in_time > 0 {
            self.node.may_sleep = false;
            self.is_behind = true;
            let paged_in_at = *self.paged_in_at.get_or_insert(now + self.page_in_time);
            return Some(paged_in_at.min(now + PAGE_POLL));
        }
        self.node.may_sleep = is_blocked;
        self.is_behind = progress.more || is_blocked;
        if self.is_behind {
            return Some(now);
        }
        assert!(
            progress.deadline.is_none_or(|deadline| deadline > now),
            "would spin: {:?}",
            self.qp
        );
        progress.deadline
    }

    /// Panics if the packets in the outbox from `first` on exceed the budget of either half.
    fn check_budget(&self, first: usize, budget: u32) {
        let mut responses = 0;
        let mut requests = 0;
        for sent in &self.node.outbox[first..] {
            let operation = sent.headers.operation;
            // Neither a CNP nor the empty WRITE that asks for an ACK is charged to the budget.
            let is_free = sent.headers.service == Service::Cnp
                || sent.headers.extension == Extension::Rdma(Range::default());
            if operation.is_response() && operation.is_middle() {
                responses += 1;
            } else if (operation.is_send() || operation.is_write()) && !is_free {
                requests += 1;
            }
        }
        // A QP that fails sends the responses that are due, whatever the budget.
        assert!(responses <= budget || self.qp.state() == State::Error);
        assert!(requests <= budget);
    }

    /// Panics if a packet in the outbox from `first` on repeats the last sequence NAK.
    fn check_naks(&mut self, first: usize) {
        for sent in &self.node.outbox[first..] {
            let Extension::Ack(aeth) = sent.headers.extension else {
                continue;
            };
            if aeth.syndrome == Syndrome::Nak(Nak::Sequence) {
                let missing = Some(sent.headers.psn);
                assert_ne!(missing, self.last_nak, "a missing packet gets one NAK");
                self.last_nak = missing;
            }
        }
    }
}
