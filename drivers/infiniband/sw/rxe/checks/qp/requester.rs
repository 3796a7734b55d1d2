// SPDX-License-Identifier: GPL-2.0

//! Checks on send requests, from their post to their completion.
//!
//! A request is inspected in the doorbell, while its buffers are as the program meant them, and
//! the transport is then kept from it for a while.

use super::super::reads::{Buffer, Reads};
use super::super::{fifo::Fifo, retirement::Retirement, slots, Slots};
use super::start::Start;
use super::{Check, Checker, KeyKind, Mistake, Object};
use crate::abi::send::{self, Data, Operand, SendWqe};
use crate::abi::sge::{Sge, Sges};
use crate::link::AddressHandle;
use crate::memory::Origin;
use crate::queues::{SendQueue, LONGEST_ENTRY};
use kernel::sync::Arc;
use roce::invariant::Exact;
use roce::{Fault, Reason, Request, Status, WrOpcode};

/// A longer message is checked by samples, which include both its ends.
const CHECKED_BYTES: u32 = SAMPLES * SAMPLE_BYTES;
const SAMPLES: u32 = 64;
const SAMPLE_BYTES: u32 = 4096;
/// Inspection stops after about this many bytes, each request counting as a sample more.
const STEP_BYTES: u32 = 512 << 10;

/// A request between its inspection and its completion.
#[derive(Clone, Copy, Default)]
struct Posted {
    id: u64,
    /// Until it has begun.
    start: Option<Start>,
    /// Of its buffers, if they have to stay as they are.
    checksum: Option<u32>,
    /// How many request packets had come from the peer when its last packet was first sent.
    sent_after: Option<u32>,
    is_read: bool,
    /// The key of the peer's memory, unless it has been reported.
    rkey: Option<u32>,
}

/// Requests that overflow the queue unless the program has seen completions that are still in the
/// CQ. It may have: `ibv_start_poll` and `ibv_next_poll` leave them there until `ibv_end_poll`.
#[derive(Clone, Copy)]
struct Suspects {
    /// Of the first.
    index: u32,
    id: u64,
    count: u32,
}

pub(super) struct Requests {
    /// By their indices. Those that do not fit wait in the ring.
    posted: Fifo<Posted>,
    /// The first that has not been seen in the ring.
    end: u32,
    /// For datagrams, the address handle of each of those as it was posted.
    handles: Slots<Option<Arc<AddressHandle>>>,
    retirement: Retirement,
    suspects: Option<Suspects>,
    reads: Reads,
}

impl Requests {
    pub(super) fn new(queue: &SendQueue) -> Option<Self> {
        let window = queue.ring.geometry.capacity().min(roce::MAX_WINDOW);
        Some(Self {
            posted: Fifo::new(window)?,
            end: 0,
            handles: slots(if queue.limits.datagram {
                window.next_power_of_two() as usize
            } else {
                0
            })?,
            retirement: Retirement::new(queue.ring.depth)?,
            suspects: None,
            reads: Reads::new(window.times(queue.limits.max_sge))?,
        })
    }

    fn replace_handle(
        &mut self,
        index: u32,
        new: Option<Arc<AddressHandle>>,
    ) -> Option<Arc<AddressHandle>> {
        let position = index as usize & self.handles.len().wrapping_sub(1);
        core::mem::replace(self.handles.get_mut(position)?, new)
    }

    pub(super) fn reset(&mut self) {
        self.handles.fill(None);
        self.posted.clear();
        self.retirement.reset();
        self.reads.reset();
        self.end = 0;
    }
}

fn buffer(sge: Sge) -> Buffer {
    Buffer {
        key: sge.lkey,
        address: sge.address,
        len: sge.len,
    }
}

impl Checker<'_> {
    /// Inspects new requests, and says whether it should be called again for more.
    pub(crate) fn inspect(&mut self) -> bool {
        self.count_posted();
        self.checks.starts.new_post();
        let mut budget = STEP_BYTES;
        loop {
            let requests = &self.checks.requests;
            let index = requests.posted.end();
            if index == requests.end || requests.posted.is_full() {
                return false;
            } else if budget == 0 {
                return true;
            }
            let (mut copy, sends) = ([0; LONGEST_ENTRY], &self.queues.sends);
            let entry = sends.peek(index, &mut copy);
            let mut posted = Posted {
                id: send::id(entry),
                ..Posted::default()
            };
            let decoded = SendWqe::decode(entry, &sends.limits).ok();
            if let Some((wqe, data)) = decoded.filter(|_| !self.checks.has_failed) {
                self.inspect_request(index, &wqe.request, data, &mut posted);
                if let Operand::AddressHandle(_) = wqe.operand {
                    let (device, pd) = (&self.checks.strict.device, self.memory.pd());
                    let handle = self.link.address_handle(device, pd, wqe.operand).ok();
                    self.checks.requests.replace_handle(index, handle);
                }
                posted.start = Some(self.plan_start(&wqe.request));
                let checked = posted.checksum.map_or(0, |_| wqe.request.len);
                budget = budget.saturating_sub(checked.min(CHECKED_BYTES));
            }
            budget = budget.saturating_sub(SAMPLE_BYTES);
            self.checks.requests.posted.push(posted);
        }
    }

    /// Sees what has been polled, and acquits the suspects if that makes room for the first.
    fn retire(&mut self) {
        let (cq, requests) = (self.queues.send_cq.occupancy(), &mut self.checks.requests);
        requests.retirement.polled(cq.produced, cq.waiting);
        let depth = self.queues.sends.ring.depth;
        (requests.suspects).take_if(|it| requests.retirement.fits(it.index, depth));
    }

    fn count_posted(&mut self) {
        let sends = &self.queues.sends;
        let (new, depth) = (
            sends.posted_from(self.checks.requests.end),
            sends.ring.depth,
        );
        if new == 0 {
            return;
        }
        // After the ring, so that it shows whatever was polled before these were posted.
        self.retire();
        let requests = &mut self.checks.requests;
        let end = requests.end.wrapping_add(new);
        requests.end = end;
        let excess = requests.retirement.excess(end, new, depth);
        let id_of_last = |count| send::id(sends.peek(end.wrapping_sub(count), &mut [0; 8]));
        let (count, can_poll) = match (excess.in_any_case, excess.unless_polled) {
            _ if self.checks.has_failed => return,
            (_, 0) => return,
            (any, all) if self.checks.process.is_none() => (all, any == 0),
            (0, count) => {
                let (index, id) = (end.wrapping_sub(count), id_of_last(count));
                let it = (requests.suspects).get_or_insert(Suspects {
                    index,
                    id,
                    count: 0,
                });
                it.count = it.count.saturating_add(count);
                return;
            }
            (any, _) => (any, false),
        };
        let mistake = Mistake::SendQueueOverflow { depth, can_poll };
        self.report_many(Some(id_of_last(count)), mistake, count);
    }

    /// The QP is being reset or destroyed, so what has not been polled by now never was.
    pub(super) fn report_suspects(&mut self) {
        self.retire();
        let was_cut_short = self.checks.has_failed || rdma::task::is_killed();
        if let Some(it) = self
            .checks
            .requests
            .suspects
            .take()
            .filter(|_| !was_cut_short)
        {
            let (depth, can_poll) = (self.queues.sends.ring.depth, true);
            let mistake = Mistake::SendQueueOverflow { depth, can_poll };
            self.report_many(Some(it.id), mistake, it.count);
        }
    }

    fn inspect_request(&mut self, index: u32, request: &Request, data: Data<'_>, it: &mut Posted) {
        let (id, Some(ours)) = (Some(it.id), self.checks.attributes) else {
            return;
        };
        let sges = match data {
            Data::Sges(sges) => sges,
            Data::Inline(_) => Sges::default(),
        };
        // Only a request with a remote range has a key other than 0, and an empty one needs none.
        it.rkey = Some(request.rkey.0).filter(|&rkey| rkey != 0 && request.len > 0);
        let peer = self.ask_peer(|peer| {
            let kind = it.rkey.map(|rkey| peer.keys.kind_of(rkey));
            (peer.mtu, peer.max_dest_rd_atomic, kind)
        });
        if let Some(rkey) =
            (it.rkey).take_if(|_| matches!(peer, Some((.., Some(KeyKind::LkeyOnly)))))
        {
            self.report(id, Mistake::LkeyAsRkey(rkey));
        }
        if let Some((theirs, ..)) = peer.filter(|peer| peer.0 != ours.mtu.bytes()) {
            let ours = ours.mtu.bytes();
            self.report(id, Mistake::MtuMismatch { ours, theirs });
        }
        let reads = &mut self.checks.requests.reads;
        if request.fence {
            reads.fence();
        }
        match request.opcode {
            opcode if !opcode.is_valid_for(self.link.qp_type) => {}
            WrOpcode::Read | WrOpcode::Atomic(_) => {
                it.is_read = true;
                let unfenced = reads.post(index, it.id, sges.map(buffer));
                let in_flight = unfenced.min(ours.max_rd_atomic.into());
                match peer {
                    _ if in_flight == 0 => self.report(id, Mistake::NoInitiatorDepth),
                    Some((_, limit, _)) if in_flight > limit.into() => {
                        self.report(id, Mistake::TooManyReads { in_flight, limit })
                    }
                    _ => {}
                }
            }
            WrOpcode::Send(_) | WrOpcode::Write(_) | WrOpcode::Datagram { .. } => {
                let filling = |sge: Sge| Some((sge.address, reads.filling(&buffer(sge))?));
                let is_user = self.checks.process.is_some();
                if let Some(read) = { sges }.find_map(filling) {
                    self.report(id, Mistake::MissingFence(is_user.then_some(read)));
                } else if is_user && !reads.is_awaited() && self.has(Check::BufferChanged) {
                    // Kernel consumers send pages of the page cache, which may rightly change.
                    it.checksum = self.checksum(sges);
                }
            }
            _ => {}
        }
    }

    /// Of the bytes in `sges`, if there are any and they can be read without a page fault.
    fn checksum(&mut self, sges: Sges<'_>) -> Option<u32> {
        let (total, mut crc) = (sges.total(), u32::MAX);
        let mut bytes = self.memory.gather(Origin::Local(sges, None, 0));
        if total == 0 || bytes.check(total) != Ok(false) {
            return None;
        }
        let mut add = |at, len| bytes.read(at, len, |piece| crc = piece.crc32(crc));
        if total <= CHECKED_BYTES {
            add(0, total).ok()?;
        } else {
            let last = total.minus(SAMPLE_BYTES);
            let starts = (0..last).step_by((total / SAMPLES) as usize).chain([last]);
            ({ starts }.try_for_each(|at| add(at, SAMPLE_BYTES))).ok()?;
        }
        Some(crc)
    }

    /// Whether the transport may have request `index`, which is in the ring.
    pub(crate) fn may_fetch(&mut self, index: u32) -> bool {
        if self.checks.requests.posted.get(index).is_none() {
            self.inspect();
        }
        // A process can take back what it has put in the ring.
        let Some(posted) = self.checks.requests.posted.get_mut(index) else {
            return false;
        };
        let start = posted
            .start
            .take_if(|start| self.checks.has_failed || self.checks.starts.is_due(start, self.now));
        if let Some(start) = start {
            self.checks.starts.begin(start);
        }
        posted.start.is_none()
    }

    /// Fails a request that an adapter would not carry out.
    pub(crate) fn fetched(&mut self, index: u32, request: &Request) -> Result<(), Fault> {
        let (len, mtu) = (request.len, self.checks.strict.device.mtu());
        let is_too_long = matches!(request.opcode, WrOpcode::Datagram { .. }) && len > mtu;
        if is_too_long && !self.checks.has_failed && self.has(Check::DatagramTooLong) {
            let id = self.checks.requests.posted.get(index).map(|it| it.id);
            self.report(id, Mistake::DatagramTooLong { len, mtu });
            return Err(Fault::new(Reason::Length, len));
        }
        Ok(())
    }

    /// Request `index` finds no address handle. Returns the one that it had when it was posted, so
    /// that a delay loses no datagram that most adapters would send.
    pub(crate) fn lost_handle(&mut self, index: u32) -> Option<Arc<AddressHandle>> {
        let Operand::AddressHandle(number) = self.queues.sends.operand(index) else {
            return None;
        };
        if (self.checks.strict).was_destroyed(Object::AddressHandle(number)) {
            let id = self.checks.requests.posted.get(index).map(|it| it.id);
            self.report(id, Mistake::AhDestroyed);
        }
        self.checks.requests.replace_handle(index, None)
    }

    /// The bytes of request `index` up to `end` are about to be sent.
    pub(super) fn sending(&mut self, index: u32, end: u32) {
        let (arrived, posted) = (
            self.checks.arrivals.requests,
            &mut self.checks.requests.posted,
        );
        let (Some(it), Data::Sges(sges)) = (posted.get_mut(index), self.queues.sends.data(index))
        else {
            return;
        };
        if it.sent_after.is_none() && end >= sges.total() {
            it.sent_after = Some(arrived);
            let it = *it;
            let checksum = self.check_buffers(&it, sges);
            if let Some(it) = self.checks.requests.posted.get_mut(index) {
                it.checksum = checksum;
            }
        }
    }

    /// Returns the checksum to compare with next time, unless the request has been reported.
    fn check_buffers(&mut self, it: &Posted, sges: Sges<'_>) -> Option<u32> {
        let now = it.checksum.and_then(|_| self.checksum(sges))?;
        if Some(now) != it.checksum {
            let (address, len) = ({ sges }.next().map_or(0, |sge| sge.address), sges.total());
            self.report(Some(it.id), Mistake::BufferChanged { address, len });
        }
        it.checksum.filter(|&checksum| checksum == now)
    }

    /// Request `index`, the oldest, is about to complete.
    pub(crate) fn completing_send(&mut self, index: u32, status: Status) {
        let (sends, requests) = (&self.queues.sends, &mut self.checks.requests);
        let Some(it) = requests.posted.pop_if(|_| true) else {
            return;
        };
        requests.replace_handle(index, None);
        if it.is_read {
            requests.reads.complete(index);
        }
        let is_signaled = sends.is_signaled(index);
        if is_signaled || status != Status::Success {
            let cq = self.queues.send_cq.occupancy();
            requests.retirement.completed(index, cq.produced);
            self.check_room(it.id, cq);
        }
        // A program that has had an answer, or that asks for no completion, may know by other
        // means that the message has arrived.
        let is_unanswered = is_signaled && it.sent_after == Some(self.checks.arrivals.requests);
        match (status, sends.data(index), sends.operand(index)) {
            (Status::Success, Data::Sges(sges), Operand::None) if is_unanswered => {
                self.check_lkeys(it.id, sges);
                self.check_buffers(&it, sges);
            }
            (Status::LocalProtection, Data::Sges(sges), _) => self.check_lkeys(it.id, sges),
            (Status::RemoteAccess, ..) => {
                let is_ours = |&rkey: &u32| self.memory.keys().kind_of(rkey) == KeyKind::LkeyOnly;
                let mistake = it.rkey.filter(is_ours).map(Mistake::LkeyAsRkey);
                mistake.inspect(|&mistake| self.report(Some(it.id), mistake));
            }
            _ => {}
        }
    }
}
