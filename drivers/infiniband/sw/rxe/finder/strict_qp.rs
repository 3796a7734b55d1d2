// SPDX-License-Identifier: GPL-2.0

//! Strict mode on one QP. It shows each thing that the QP does to the checks and to the liberties.

use super::checks::{self, Arrivals, Requests, SendQueueUse, INSPECTION_BUDGET};
use super::connections::{Address, End, Responder};
use super::liberties::{self, CqDelay, KeptHandles, LateWrite, Starts};
use super::reporter::Reporter;
use super::scene::{Record, Scene};
use super::strict::Strict;
use super::NewQp;
use crate::abi::send::SendWqe;
use crate::engine::QpHost;
use crate::events::Explained;
use crate::link::{AddressHandle, Batch, QpLink};
use crate::queues::with_entry;
use kernel::prelude::*;
use kernel::sync::Arc;
use rdma::task::Process;
use roce::invariant::Exact;
use roce::wire::Headers;
use roce::{Cause, Changes, Fault, Nanos, Packet, Psn, Range, Request, Source, State, Status};
use rxe_common::event::{self, Kind};

pub(super) struct StrictQp {
    record: Record,
    receive_cq: CqDelay,

    send_queue: SendQueueUse,
    requests: Requests,
    arrivals: Arrivals,

    starts: Starts,
    handles: KeptHandles,
    late_write: LateWrite,
}

impl StrictQp {
    /// Makes strict mode's part of a QP that the calling task is creating.
    pub(super) fn new(strict: &Arc<Strict>, qp: &NewQp<'_>) -> Result<KBox<Self>> {
        let sends = qp.sends;
        let process = (!sends.limits.kernel).then(Process::current);
        // At most this many requests are tracked at once. Later ones are inspected when there is room.
        let window = sends.ring.geometry.capacity().min(roce::MAX_WINDOW);
        let strict_qp = Self {
            record: Record {
                reporter: Reporter::new(strict.clone(), qp.setting, process, qp.name),
                attributes: None,
                has_failed: false,
                listing: None,
            },
            receive_cq: qp.receive_cq.clone(),
            send_queue: SendQueueUse::new(sends.ring.depth).ok_or(ENOMEM)?,
            requests: Requests::new(window, sends.limits.max_sge).ok_or(ENOMEM)?,
            arrivals: Arrivals::default(),
            starts: Starts::new(window, qp.send_cq.clone()).ok_or(ENOMEM)?,
            handles: KeptHandles::new(if sends.limits.datagram { window } else { 0 })?,
            late_write: LateWrite::default(),
        };
        Ok(KBox::new(strict_qp, GFP_KERNEL_ACCOUNT)?)
    }

    /// Inspects new requests, and says whether some are left for another call.
    ///
    /// A doorbell calls this before it returns, so that the program has had no time to change the
    /// buffers. `thread` is the thread that rang it.
    pub(super) fn inspect(&mut self, host: &mut QpHost<'_>, thread: Option<i32>) -> bool {
        let scene = &mut Scene::new(&mut self.record, host);
        let sends = &scene.queues.sends;
        let end = self.send_queue.count_posts(scene, thread);
        self.starts.new_post();
        let mut budget = INSPECTION_BUDGET;
        while let Some(index) = self.requests.next_index().filter(|&next| next != end) {
            if budget == 0 {
                return true;
            }
            let name = event::Request {
                thread,
                ..sends.describe(index)
            };
            let cost = with_entry(sends.limits.entry_len(), |copy| {
                match SendWqe::decode(sends.peek(index, copy), &sends.limits) {
                    Ok((wqe, data)) if !scene.qp.has_failed => {
                        self.handles.keep(scene, index, wqe.operand);
                        if let Some(handle) = self.handles.of(index) {
                            checks::gid_is_routable(scene, Some(name), &handle.destination.vector);
                        }
                        if self.starts.plan(scene, &wqe.request) == liberties::Start::Urgent {
                            // The transport pauses while a WRITE is kept back, which would delay this request.
                            self.late_write.land(scene);
                        }
                        self.requests.inspect(scene, name, &wqe.request, data)
                    }
                    _ => {
                        self.starts.skip();
                        self.requests.skip(name)
                    }
                }
            });
            budget = budget.saturating_sub(cost);
        }
        false
    }

    /// Checks the buffers of a request whose completion is being polled. Returns whether there was
    /// one, since there may then be more.
    pub(super) fn check_polled(&mut self, host: &mut QpHost<'_>) -> bool {
        let scene = &mut Scene::new(&mut self.record, host);
        self.requests.check_polled(scene, self.arrivals.count())
    }

    /// Whether the transport may have request `index`, which is in the ring.
    pub(super) fn may_fetch(&mut self, host: &mut QpHost<'_>, index: u32) -> bool {
        // A worker may find the request before its doorbell has inspected it.
        if self.requests.name(index).is_none() {
            self.inspect(host, None);
        }
        self.starts
            .may_begin(&Scene::new(&mut self.record, host), index)
    }

    /// When the request that the transport was refused may begin.
    pub(super) fn next_start(&self, now: Nanos) -> Option<Nanos> {
        self.starts.deadline(now)
    }

    /// Lets all requests begin, and says whether any was held back.
    pub(super) fn release_requests(&mut self, now: Nanos) -> bool {
        self.starts.release(now)
    }

    /// Checks request `index`, which the transport has read. Fails if an adapter would refuse it.
    pub(super) fn fetched(
        &mut self,
        host: &mut QpHost<'_>,
        index: u32,
        request: &Request,
    ) -> Result<(), Fault> {
        let scene = &mut Scene::new(&mut self.record, host);
        self.requests.fetched(scene, index, request);
        liberties::refuse_oversized(scene, request)
    }

    /// Datagram `index` finds no address handle. Returns the one that it had when it was posted.
    pub(super) fn handle_lost(
        &mut self,
        host: &mut QpHost<'_>,
        index: u32,
    ) -> Option<Arc<AddressHandle>> {
        self.requests
            .handle_lost(&mut Scene::new(&mut self.record, host), index);
        self.handles.take(index)
    }

    /// Tells the checks and the liberties that `count` packets are about to be sent.
    pub(super) fn transmitting(
        &mut self,
        host: &mut QpHost<'_>,
        headers: &Headers,
        source: Source,
        count: u32,
    ) {
        let scene = &mut Scene::new(&mut self.record, host);
        if let Source::Request { index, offset, len } = source {
            let sent_bytes = offset.plus(len.times(count));
            let arrivals = self.arrivals.count();
            self.requests.sending(scene, index, sent_bytes, arrivals);
        } else if headers.operation.is_response() {
            self.arrivals.answering();
            // A response tells the peer that its earlier WRITEs have arrived, so they must be whole.
            self.late_write.land(scene);
        }
    }

    /// Request `index`, the oldest, is about to complete.
    pub(super) fn completing_send(&mut self, host: &mut QpHost<'_>, index: u32, status: Status) {
        let scene = &mut Scene::new(&mut self.record, host);
        let Some(name) = self.requests.name(index) else {
            return;
        };
        self.starts.complete();
        self.handles.take(index);
        if scene.queues.sends.is_signaled(index) || status != Status::Success {
            let cq = scene.queues.send_cq.occupancy();
            self.send_queue.completing(scene, index, status, cq);
            checks::cq_has_room(scene, name, cq);
        }
        self.requests
            .completing(scene, index, status, self.arrivals.count());
    }

    /// `packet` is about to reach a transport that expects the request with PSN `expected`.
    pub(super) fn receiving(
        &mut self,
        host: &mut QpHost<'_>,
        packet: &Packet<Batch<'_>>,
        expected: Psn,
    ) {
        if packet.headers.operation.is_response() {
            return;
        }
        let scene = &mut Scene::new(&mut self.record, host);
        self.arrivals.receiving(scene, packet, expected);
        self.late_write.receiving(scene, packet.headers.operation);
    }

    /// `payload` is about to be written to `range`. Returns how much of its start is kept back.
    pub(super) fn placing(
        &mut self,
        host: &mut QpHost<'_>,
        range: Range,
        payload: &Batch<'_>,
    ) -> u32 {
        self.late_write
            .placing(&mut Scene::new(&mut self.record, host), range, payload)
    }

    /// Until when the transport must pause, so that it does not acknowledge a WRITE that is kept back.
    pub(super) fn pause(&mut self, host: &mut QpHost<'_>) -> Option<Nanos> {
        self.late_write
            .pause(&mut Scene::new(&mut self.record, host))
    }

    /// The current receive is about to complete.
    pub(super) fn completing_receive(&mut self, host: &mut QpHost<'_>, status: Status) {
        let scene = &mut Scene::new(&mut self.record, host);
        self.arrivals
            .see_receive(scene, scene.queues.describe_receive());
        checks::completing_receive(scene, status);
    }

    /// The last packet has been dropped, since the current receive is too short for it.
    pub(super) fn receive_too_short(&mut self, host: &mut QpHost<'_>) {
        self.arrivals
            .receive_too_short(&mut Scene::new(&mut self.record, host));
    }

    /// The last packet has been dropped, since no receive is posted.
    pub(super) fn no_receive(&mut self, host: &mut QpHost<'_>) {
        let scene = &mut Scene::new(&mut self.record, host);
        self.arrivals.no_receive(scene);
    }

    /// The QP is failing.
    pub(super) fn failed(&mut self, host: &mut QpHost<'_>, cause: &Cause) {
        self.record.has_failed = true;
        let scene = &mut Scene::new(&mut self.record, host);
        self.late_write.land(scene);
        checks::failed(scene, cause);
    }

    /// As [`QpHost::failing_request`], with the thread that posted it.
    pub(super) fn failing_request(
        &self,
        host: &QpHost<'_>,
        cause: &Cause,
    ) -> Option<event::Request> {
        let request = host.failing_request(cause)?;
        match request.queue {
            event::Queue::Send => {
                let oldest = host.resources.queues.sends.oldest();
                self.requests.name(oldest).or(Some(request))
            }
            event::Queue::Receive => Some(request),
        }
    }

    /// Reports that a completion of a QP that has already failed has found no room in its CQ.
    pub(super) fn completion_lost(&self, cause: &Cause) {
        // A QP that still works now fails, and reports this as the cause.
        if self.record.has_failed {
            let explained = Explained::failure(cause, None);
            let cause = explained.explanation();
            self.record.reporter.tell(Kind::CompletionLost { cause });
        }
    }

    /// `changes` are about to be made to a QP in the state `from`.
    pub(super) fn modifying(&mut self, host: &mut QpHost<'_>, from: State, changes: &mut Changes) {
        let scene = &mut Scene::new(&mut self.record, host);
        scene.qp.reporter.modified_at = scene.queues.sends.ring.modified_at();
        self.late_write.land(scene);
        liberties::withhold_drain_event(scene, from, changes);
        if changes.state == Some(State::Reset) {
            self.send_queue.report_suspects(scene);
            if let Some(receive) = scene.queues.receives.describe_oldest() {
                self.arrivals.see_receive(scene, receive);
            }
        }
        checks::path_mtu_fits(scene, changes);
        if let (State::Init, Some(State::Rtr), Some(peer)) = (from, changes.state, &scene.link.peer)
        {
            checks::gid_is_routable(scene, None, &peer.vector);
        }
    }

    /// `modify_qp` has changed `transport`.
    pub(super) fn modified(&mut self, host: &QpHost<'_>, transport: &roce::Qp) {
        let state = transport.state();
        let attributes = transport.attributes();
        self.record.attributes = Some(*attributes);
        self.record.has_failed = matches!(state, State::Sqe | State::Error);
        self.record.listing = None;
        match state {
            State::Reset => self.reset(),
            State::Rtr | State::Rts | State::Sqd => {
                let responder = Responder {
                    mtu: attributes.mtu.bytes(),
                    max_dest_rd_atomic: attributes.max_dest_rd_atomic,
                    keys: host.resources.memory.keys().clone(),
                    receives: host.resources.queues.receives.clone(),
                    receive_cq: self.receive_cq.clone(),
                };
                let address = address_of(host.link, attributes.peer.get());
                let connections = &self.record.reporter.strict.connections;
                self.record.listing = connections.list(address, responder);
            }
            State::Init | State::Sqe | State::Error => {}
        }
    }

    fn reset(&mut self) {
        self.send_queue.reset();
        self.requests.reset();
        self.arrivals.reset();
        self.starts.reset();
        self.handles.reset();
    }
}

fn address_of(link: &QpLink, peer_qpn: u32) -> Address {
    let qpn = link.qpn.get();
    let Some(peer) = &link.peer else {
        return Address::Datagram { qpn };
    };
    Address::Connected {
        local: End {
            gid: peer.vector.source,
            qpn,
        },
        remote: End {
            gid: peer.vector.destination,
            qpn: peer_qpn,
        },
    }
}
