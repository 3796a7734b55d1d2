// SPDX-License-Identifier: GPL-2.0

//! The driver's end of a send queue: it fetches requests from the ring, and retires them in order.

mod slots;

pub(crate) use slots::SendSlots;

use super::Ring;
use crate::abi::completion::Completion;
use crate::abi::send::{self, offset, Data, Limits, Operand, SendWqe};
use crate::abi::sge::SGE_LEN;
use kernel::prelude::*;
use kernel::sync::Arc;
use roce::invariant::{Exact, OrWarn};
use roce::{Fault, Qpn, Reason, Request, SendSlot, Status, WrOpcode};
use rxe_common::event;
use rxe_common::profile::{Excess, Operation, RequestLimits, MOST_INLINE_BYTES, MOST_SGES};

/// The length of the longest entry that any send ring can have.
const LONGEST_ENTRY: usize = offset::DATA + MOST_INLINE_BYTES as usize;
// The longest scatter list fits where the longest inline data does.
static_assert!(MOST_SGES as usize <= MOST_INLINE_BYTES as usize / SGE_LEN);
/// The entries of most rings are no longer than this.
const USUAL_ENTRY: usize = offset::DATA + 256;

/// Gives `work` zeroed room on the stack for an entry of `len` bytes.
///
/// Clearing room for the longest entry would be a good part of a small request's cost.
#[inline]
pub(crate) fn with_entry<R>(len: usize, work: impl FnOnce(&mut [u8]) -> R) -> R {
    let mut usual;
    let mut longest;
    let room: &mut [u8] = if len <= USUAL_ENTRY {
        usual = [0; USUAL_ENTRY];
        &mut usual
    } else {
        longest = [0; LONGEST_ENTRY];
        &mut longest
    };
    work(room.get_mut(..len).or_warn().unwrap_or_default())
}

/// A process's queue starts with this many slots, and gets more as it posts more requests at once.
const FIRST_SLOTS: u32 = 4;

/// A send request that has ended.
#[derive(Clone, Copy)]
pub(crate) struct RetiredSend {
    pub(crate) completion: Completion,
    /// The consumer gets the completion, because the request was signaled or has failed.
    pub(crate) is_reported: bool,
}

/// A send ring, and the copies of its requests that are under way.
///
/// An `index` is the transport's number for a request. The first one after a reset has index 0.
pub(crate) struct SendQueue {
    pub(crate) ring: Arc<Ring>,
    pub(crate) limits: Limits,
    pub(crate) signal_all: bool,
    /// An unsignaled request keeps its place in the ring until a later one has a completion.
    pub(crate) keeps_unsignaled: bool,
    /// There are none unless the device stands in for an adapter.
    pub(crate) adapter_limits: Option<RequestLimits>,
    /// How the latest request that those have refused was beyond them.
    pub(crate) excess: Option<Excess>,
    /// Strict mode must see each post before the program goes on, and so waives no doorbell.
    pub(crate) may_waive_doorbells: bool,
    has_waived_doorbells: bool,
    /// The ring's index for request 0.
    base: u32,
    /// The index of the request that completes next.
    oldest: u32,
    /// Requests for which there is no slot wait in the ring.
    slots: SendSlots,
    /// The number of slots beyond which more would never be used.
    most_slots: u32,
}

impl SendQueue {
    pub(crate) fn new(
        ring: Arc<Ring>,
        limits: Limits,
        depth: u32,
        signal_all: bool,
    ) -> Result<Self> {
        // Each request that is sent takes a PSN, so the window also bounds how many are under way.
        let most_slots = depth.min(roce::MAX_WINDOW).next_power_of_two();
        // A kernel consumer may post where nothing can be allocated, so it gets all slots at once.
        let slots = if limits.kernel {
            most_slots
        } else {
            FIRST_SLOTS.min(most_slots)
        };
        Ok(Self {
            ring,
            limits,
            signal_all,
            keeps_unsignaled: false,
            adapter_limits: None,
            excess: None,
            may_waive_doorbells: false,
            has_waived_doorbells: false,
            base: 0,
            oldest: 0,
            slots: SendSlots::new(slots, &limits)?,
            most_slots,
        })
    }

    /// How many slots the queue should have while `posted` requests are in its ring.
    pub(crate) fn slots_for(&self, posted: u32) -> u32 {
        posted.min(self.most_slots).next_power_of_two()
    }

    /// Moves to the slots `other` if there are more of them. `other` is left with the unused ones.
    pub(crate) fn grow(&mut self, other: &mut SendSlots) {
        if other.count() > self.slots.count() {
            other.copy_from(&self.slots);
            core::mem::swap(&mut self.slots, other);
        }
    }

    /// The queue should [grow](Self::grow) when its ring holds more requests than this.
    pub(crate) fn grows_beyond(&self) -> u32 {
        if self.slots.count() < self.most_slots {
            self.slots.count()
        } else {
            u32::MAX
        }
    }

    /// Whether the latest request is one that its poster cannot be waiting for, and need not ring for.
    #[inline]
    pub(crate) fn can_posts_wait(&self) -> bool {
        if !self.may_waive_doorbells || self.signal_all || self.posted() == 0 {
            return false;
        }
        let mut start = [0; offset::EX];
        let latest = self.ring.producer().wrapping_sub(1);
        self.ring.read(latest, &mut start);
        !send::is_signaled(&start)
    }

    /// Tells the poster that unsignaled requests need no doorbell, unless the queue should grow.
    ///
    /// The QP must not become idle before it [requires them](Self::require_doorbells) again.
    #[inline]
    pub(crate) fn waive_doorbells(&mut self) {
        if self.may_waive_doorbells {
            self.ring.waive_doorbells(self.grows_beyond());
            self.has_waived_doorbells = true;
        }
    }

    /// Ends a waiver. Returns whether there was one, and so whether the ring needs another look.
    #[inline]
    pub(crate) fn require_doorbells(&mut self) -> bool {
        if !self.has_waived_doorbells {
            return false;
        }
        self.has_waived_doorbells = false;
        self.ring.require_doorbells();
        true
    }

    /// The transport's state for the fetched request `index`.
    #[inline]
    pub(crate) fn slot(&mut self, index: u32) -> Option<&mut SendSlot> {
        Some(&mut self.slots.request_mut(index)?.transport)
    }

    /// A copy of the transport's state for the fetched request `index`.
    pub(crate) fn copy_slot(&self, index: u32) -> Option<SendSlot> {
        Some(self.slots.request(index)?.transport)
    }

    /// The `wr_id` of the fetched request `index`.
    pub(crate) fn id(&self, index: u32) -> u64 {
        self.slots.request(index).map_or(0, |request| request.id)
    }

    /// The arguments of the fetched request `index` that the transport does not need.
    #[inline]
    pub(crate) fn operand(&self, index: u32) -> Operand {
        let request = self.slots.request(index);
        request
            .and_then(|request| request.operand)
            .unwrap_or(Operand::None)
    }

    /// Whether the fetched request `index` gets a completion even if it succeeds.
    #[inline]
    pub(crate) fn is_signaled(&self, index: u32) -> bool {
        self.slots
            .request(index)
            .is_none_or(|request| request.signaled)
    }

    /// The scatter list or the inline data of the fetched request `index`.
    #[inline]
    pub(crate) fn data(&self, index: u32) -> Data<'_> {
        self.slots.data(index).unwrap_or(Data::Inline(&[]))
    }

    /// The index of the request that completes next.
    pub(crate) fn oldest(&self) -> u32 {
        self.oldest
    }

    /// The ring's index for the request that completes next.
    #[inline]
    pub(crate) fn oldest_position(&self) -> u32 {
        self.position(self.oldest)
    }

    /// Whether request `index` has been posted, given the ring's index `producer`, and has a slot.
    #[inline]
    pub(crate) fn can_fetch(&self, index: u32, producer: u32) -> bool {
        let has_slot = self.ahead_of(index) < self.slots.count();
        let geometry = self.ring.geometry;
        has_slot && geometry.holds(self.position(index), producer, self.oldest_position())
    }

    /// How many requests the ring holds from `index` on. That request must not have completed.
    pub(crate) fn posted_from(&self, index: u32) -> u32 {
        // This saturates because a process can move its index back.
        self.posted().saturating_sub(self.ahead_of(index))
    }

    /// Reads request `index` as it is in the ring now, and returns the part of `copy` that it
    /// fills.
    pub(crate) fn peek<'a>(&self, index: u32, copy: &'a mut [u8]) -> &'a [u8] {
        let len = copy.len().min(self.limits.entry_len());
        let copy = copy.get_mut(..len).unwrap_or_default();
        self.ring.read(self.position(index), copy);
        copy
    }

    /// Request `index`, which is in the ring, as events name it.
    pub(crate) fn describe(&self, index: u32) -> event::Request {
        event::Request {
            id: send::id(self.peek(index, &mut [0; size_of::<u64>()])),
            queue: event::Queue::Send,
            slot: self.ring.geometry.wrap(self.position(index)),
            thread: None,
            site: self.ring.site(self.position(index)),
        }
    }

    /// Copies request `index` from the ring to its slot. [`Self::can_fetch`] must have allowed
    /// that.
    #[inline]
    pub(crate) fn fetch(&mut self, index: u32) -> Result<Request, Fault> {
        with_entry(self.limits.entry_len(), |copy| {
            self.fetch_through(index, copy)
        })
    }

    #[inline]
    fn fetch_through(&mut self, index: u32, copy: &mut [u8]) -> Result<Request, Fault> {
        self.ring.read(self.position(index), copy);
        let (mut wqe, data) = match SendWqe::decode(copy, &self.limits) {
            Ok(decoded) => decoded,
            Err(fault) => {
                self.slots.store_malformed(index, send::id(copy));
                return Err(fault);
            }
        };
        wqe.signaled |= self.signal_all;
        self.slots.store(index, &wqe, data);
        if let Some(limits) = self.adapter_limits {
            self.check_against(limits, &wqe.request, data)?;
        }
        wqe.request.ack_optional = !wqe.signaled && self.can_wait_for_ack(index);
        Ok(wqe.request)
    }

    /// Fails a request that an adapter with `limits` could not carry out.
    #[inline(never)]
    fn check_against(
        &mut self,
        limits: RequestLimits,
        request: &Request,
        data: Data<'_>,
    ) -> Result<(), Fault> {
        let operation = match request.opcode {
            WrOpcode::Read => Operation::Read,
            WrOpcode::Atomic(_) => Operation::Atomic,
            WrOpcode::AtomicWrite(_) | WrOpcode::Flush(_) => Operation::MemoryPlacement,
            _ => Operation::Other,
        };
        let sges = match data {
            Data::Sges(sges) => sges.count() as u32,
            Data::Inline(_) => 0,
        };
        if let Err(excess) = limits.check_post(operation, sges) {
            self.excess = Some(excess);
            return Err(Fault::new(Reason::Opcode, request.opcode.number()));
        }
        if let Err(excess) = limits.check_length(request.len) {
            self.excess = Some(excess);
            return Err(Fault::new(Reason::Length, request.len));
        }
        Ok(())
    }

    /// Ends the oldest request of QP `qp` with `status`, and frees its slot.
    #[inline]
    pub(crate) fn retire(&mut self, qp: Qpn, status: Status) -> Option<RetiredSend> {
        let request = self.slots.request(self.oldest)?;
        let opcode = request.completion_opcode.into();
        let mut completion = Completion::bare(request.id, qp, opcode, status);
        if status == Status::Success {
            completion.len = request.len;
            completion.flags = request.completion_flags.into();
        }
        let is_reported = request.signaled || status != Status::Success;
        self.oldest = self.oldest.wrapping_add(1);
        if is_reported || !self.keeps_unsignaled {
            self.ring.set_consumer(self.oldest_position());
        }
        Some(RetiredSend {
            completion,
            is_reported,
        })
    }

    /// Forgets all that is posted, and starts again from request 0.
    pub(crate) fn discard(&mut self) {
        self.require_doorbells();
        self.base = self.ring.producer();
        self.oldest = 0;
        self.excess = None;
        self.ring.set_consumer(self.base);
    }

    /// Whether the unsignaled request `index` can do without an ACK of its own.
    ///
    /// It can if the queue is less than half full, so that nobody is waiting for its slot. It also
    /// can if another request follows it, because an ACK for that one covers it too.
    #[inline]
    fn can_wait_for_ack(&self, index: u32) -> bool {
        let posted = self.posted();
        posted < self.most_slots / 2 || posted > self.ahead_of(index).plus(1)
    }

    /// The ring's index for request `index`.
    #[inline]
    fn position(&self, index: u32) -> u32 {
        self.base.wrapping_add(index)
    }

    /// How many requests that have not completed come before request `index`.
    #[inline]
    fn ahead_of(&self, index: u32) -> u32 {
        index.wrapping_sub(self.oldest)
    }

    /// How many requests have been posted and have not completed.
    #[inline]
    fn posted(&self) -> u32 {
        let producer = self.ring.producer();
        self.ring.geometry.used(producer, self.oldest_position())
    }
}
