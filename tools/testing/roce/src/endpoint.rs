// SPDX-License-Identifier: GPL-2.0

//! A QP and its host, run as the driver runs them.

use crate::{adapter::Adapter, c_driver::CDriver, model::Model, Node, Payload};
use roce::{
    responder_resources,
    wire::{Extension, Headers, Nak, Service, Syndrome},
    Access, Changes, Mtu, Nanos, Packet, Psn, Qp, QpType, Qpn, ResponderResource, State,
};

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
    /// Idle if a model is in use.
    pub qp: Qp,
    /// What it may do at once. If that leaves work, the next call has enough for any burst.
    pub budget: u32,
    /// It leaves new requests that did not fit the budget until the path runs short.
    pub puts_off: bool,
    /// The last call left work for the next.
    behind: bool,
    model: Option<Box<dyn Model>>,
    /// The PSN of the last sequence NAK.
    missing: Option<Psn>,
}

impl Endpoint {
    /// An endpoint in RTS.
    pub fn new(engine: Engine, number: Qpn, settings: &Changes, seed: u64) -> Self {
        let kind = if let Engine::Ours(kind) = engine {
            kind
        } else {
            QpType::Rc
        };
        let mut endpoint = Self {
            node: Node::new(seed),
            qp: Qp::new(kind, number, engine == Engine::Shared),
            budget: 64,
            puts_off: false,
            behind: false,
            model: None,
            missing: None,
        };
        endpoint.bring_up(settings, State::Rts);
        let qp = &endpoint.qp;
        endpoint.model = match engine {
            Engine::Ours(_) | Engine::Shared => None,
            Engine::CDriver => Some(Box::new(CDriver::new(qp))),
            Engine::Adapter { always_asks } => Some(Box::new(Adapter::new(qp, always_asks))),
        };
        endpoint.node.may_sleep = endpoint.model.is_some();
        endpoint
    }

    /// Whether the real transport speaks for it, and not a model.
    pub fn is_ours(&self) -> bool {
        self.model.is_none()
    }

    /// Takes the QP through RESET up to `last`.
    pub fn bring_up(&mut self, settings: &Changes, last: State) {
        self.enter(State::Reset);
        let slots = responder_resources(settings.max_dest_rd_atomic.unwrap_or(0));
        self.node.resources = vec![ResponderResource::default(); slots];
        for state in [State::Init, State::Rtr, State::Rts]
            .into_iter()
            .take(last as usize)
        {
            self.qp.modify(
                &Changes {
                    state: Some(state),
                    ..*settings
                },
                &mut self.node,
            );
        }
    }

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
            self.missing = None;
        }
    }

    /// Tells the QP that the host's own queue has dropped some of its packets.
    pub fn report_local_drop(&mut self, now: Nanos) {
        self.qp.congested(now, &self.node.config);
    }

    /// Hands over packets, each a UDP payload and its ECN mark. Some go together as batches.
    pub fn receive(&mut self, now: Nanos, batch: &[(Vec<u8>, bool)]) {
        let packets: Vec<_> = batch
            .iter()
            .filter_map(|(bytes, marked)| parse(bytes, *marked))
            .collect();
        let mut rest = &packets[..];
        while !rest.is_empty() {
            let longest = 1 + rest
                .windows(2)
                .take_while(|pair| continues(&pair[0], &pair[1]))
                .count();
            let some = 1 + self.node.random.below(longest as u64) as usize;
            let count = self.node.random.pick(&[some, longest]);
            let mut batch = rest[0].clone();
            for packet in &rest[1..count] {
                batch.payload.bytes.extend(&packet.payload.bytes);
                batch.count += 1;
            }
            let taken = self.receive_batch(now, &batch);
            assert!((1..=batch.count).contains(&taken));
            self.node.batched[1] += taken - 1;
            rest = &rest[taken as usize..];
        }
    }

    /// Returns how many packets were taken.
    fn receive_batch(&mut self, now: Nanos, packet: &Packet<Payload>) -> u32 {
        if let Some(model) = &mut self.model {
            match packet.headers.service {
                Service::Rc if packet.headers.operation.is_response() => {
                    model.response(now, packet, &mut self.node)
                }
                Service::Rc => model.request(packet, &mut self.node),
                // No model has congestion control.
                _ => {}
            }
            return 1;
        }
        let taken = self.qp.receive(now, packet, &mut self.node);
        taken.unwrap_or_else(|_| {
            self.node.may_sleep = true;
            let taken = self.qp.receive(now, packet, &mut self.node);
            self.node.may_sleep = false;
            taken.expect("blocked where it may sleep")
        })
    }

    /// Does one turn of work, and returns when the next is due.
    pub fn advance(&mut self, now: Nanos) -> Option<Nanos> {
        if let Some(model) = &mut self.model {
            return model.advance(now, &mut self.node);
        }
        let earlier = self.node.outbox.len();
        let budget = self.budget.max(if self.behind { 64 } else { 0 });
        let progress = self.qp.advance(now, budget, &mut self.node);
        let sent = self.node.outbox[earlier..]
            .iter()
            .map(|(headers, _)| headers);
        let responses = sent.clone().filter(|h| h.operation.is_response());
        let reads = responses.filter(|h| h.operation.is_middle()).count();
        let requests = sent.filter(|h| {
            h.operation.is_send() && h.service != Service::Cnp
                || h.operation.is_write() && h.extension != Extension::Rdma(Default::default())
        });
        // A QP that fails sends the responses that are due, whatever the budget.
        assert!(reads <= budget as usize || self.qp.state() == State::Error);
        assert!(requests.count() <= budget as usize);
        for (headers, _) in self.node.outbox[earlier..]
            .iter()
            .filter(|(headers, _)| is_sequence_nak(headers))
        {
            let last = self.missing.replace(headers.psn);
            assert_ne!(last, self.missing, "a missing packet gets one NAK");
        }
        assert!(
            !(progress.blocked && self.node.may_sleep),
            "blocked where it may sleep"
        );
        self.node.may_sleep = progress.blocked;
        let flight = self.qp.flight(now);
        let waits = self.puts_off && flight.packets > flight.burst.max(flight.window / 4);
        self.behind = progress.more || progress.blocked || (progress.more_requests && !waits);
        if self.behind {
            return Some(now);
        }
        assert!(
            progress.deadline.is_none_or(|at| at > now),
            "would spin: {:?}",
            self.qp
        );
        progress.deadline
    }
}

fn is_sequence_nak(headers: &Headers) -> bool {
    matches!(headers.extension, Extension::Ack(aeth) if aeth.syndrome == Syndrome::Nak(Nak::Sequence))
}

fn parse(bytes: &[u8], congested: bool) -> Option<Packet<Payload>> {
    let parsed = Headers::parse(bytes, bytes.len()).ok()?;
    let (headers, len) = (parsed.headers, parsed.payload_len);
    let payload = Payload {
        bytes: bytes[parsed.headers_len..][..len as usize].to_vec(),
        ends: headers.operation.ends(),
    };
    Some(Packet {
        headers,
        count: 1,
        len,
        congested,
        payload,
    })
}

/// Whether two packets could be neighbours in a batch.
fn continues(first: &Packet<Payload>, second: &Packet<Payload>) -> bool {
    let psn = first.headers.psn.next();
    (first.headers.operation.is_middle() && !first.headers.ack_request)
        && (first.len, first.congested) == (second.len, second.congested)
        && second.headers
            == Headers {
                psn,
                ..first.headers
            }
}
