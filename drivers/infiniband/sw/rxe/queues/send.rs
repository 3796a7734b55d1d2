// SPDX-License-Identifier: GPL-2.0

//! The consumer's side of a send ring, with private copies of the requests under way.

use super::Ring;
use crate::abi::completion::{self, Completion};
use crate::abi::send::{self, offset, Data, Limits, Operand, SendWqe};
use crate::abi::sge::{Sges, SGE_LEN};
use crate::limits::DeviceLimits;
use kernel::prelude::*;
use kernel::sync::Arc;
use rdma::span::Target;
use roce::invariant::{Exact, OrWarn};
use roce::{Fault, Qpn, Reason, Request, SendSlot, Status};
use rxe_common::event;

pub(crate) const LONGEST_ENTRY: usize = offset::DATA + DeviceLimits::HIGHEST.inline_bytes as usize;
// The longest scatter list fits where the longest inline data does.
static_assert!(
    DeviceLimits::HIGHEST.sges as usize <= DeviceLimits::HIGHEST.inline_bytes as usize / SGE_LEN
);

/// A process's queue starts with this many slots, and grows with what it has outstanding.
const FIRST_SLOTS: u32 = 4;

/// A request between its fetch and its completion.
#[derive(Clone, Default)]
struct Fetched {
    transport: SendSlot,
    operand: Option<Operand>,
    id: u64,
    len: u32,
    opcode: u8,
    flags: u8,
    signaled: bool,
    is_inline: bool,
    /// The bytes of its scatter list or inline data.
    data_len: u16,
}

/// Room for a power of two of requests under way. Making and dropping it may sleep.
pub(crate) struct SendSlots {
    requests: KVVec<Fetched>,
    /// For each slot, `stride` bytes of scatter list or inline data.
    data: KVVec<u8>,
    stride: usize,
}

impl SendSlots {
    pub(crate) fn new(count: u32, limits: &Limits) -> Result<Self> {
        let (count, stride) = (count as usize, limits.entry_len().minus(offset::DATA));
        Ok(Self {
            requests: KVVec::from_elem(Fetched::default(), count, GFP_KERNEL_ACCOUNT)?,
            data: KVVec::zeroed(count.times(stride), GFP_KERNEL_ACCOUNT)?,
            stride,
        })
    }

    #[inline]
    fn position(&self, index: u32) -> usize {
        index as usize & self.requests.len().wrapping_sub(1)
    }

    #[inline]
    fn get(&self, index: u32) -> Option<(&Fetched, &[u8])> {
        let at = self.position(index);
        let data = self.data.get(at.times(self.stride)..);
        self.requests.get(at).zip(data).or_warn()
    }

    #[inline]
    fn get_mut(&mut self, index: u32) -> Option<(&mut Fetched, &mut [u8])> {
        let at = self.position(index);
        let data = (self.data).get_mut(at.times(self.stride)..at.plus(1).times(self.stride));
        self.requests.get_mut(at).zip(data).or_warn()
    }
}

fn repeat_into<T: Clone>(new: &mut [T], old: &[T]) {
    (new.chunks_exact_mut(old.len())).for_each(|chunk| chunk.clone_from_slice(old));
}

/// Requests are named by the transport's index, which is 0 for the first one after a reset.
pub(crate) struct SendQueue {
    pub(crate) ring: Arc<Ring>,
    pub(crate) limits: Limits,
    pub(crate) signal_all: bool,
    /// An unsignaled request keeps its place in the ring until a later one has a completion.
    pub(crate) keeps_unsignaled: bool,
    /// The ring's index for request 0.
    base: u32,
    /// The request that completes next.
    oldest: u32,
    /// The ring may hold more requests, which then wait in it.
    slots: SendSlots,
    most_slots: u32,
}

impl SendQueue {
    pub(crate) fn new(
        ring: Arc<Ring>,
        limits: Limits,
        depth: u32,
        signal_all: bool,
    ) -> Result<Self> {
        // Every request that is sent takes a PSN, so the window bounds them too.
        let most_slots = depth.min(roce::MAX_WINDOW).next_power_of_two();
        // A kernel consumer posts from where nothing can be allocated.
        let first = limits.kernel.then_some(most_slots);
        Ok(Self {
            ring,
            limits,
            signal_all,
            keeps_unsignaled: false,
            base: 0,
            oldest: 0,
            slots: SendSlots::new(first.unwrap_or(FIRST_SLOTS.min(most_slots)), &limits)?,
            most_slots,
        })
    }

    /// How many slots are of use with `posted` requests.
    pub(crate) fn slots_for(&self, posted: u32) -> u32 {
        posted.min(self.most_slots).next_power_of_two()
    }

    /// Keeps the larger of its own slots and `other`.
    pub(crate) fn grow(&mut self, other: &mut SendSlots) {
        if other.requests.len() > self.slots.requests.len() {
            // With the old slots repeated, each request is found under the wider mask too.
            repeat_into(&mut other.requests, &self.slots.requests);
            repeat_into(&mut other.data, &self.slots.data);
            core::mem::swap(&mut self.slots, other);
        }
    }

    /// How many posted requests it takes for [`Self::grow`] to be of use.
    pub(crate) fn grows_beyond(&self) -> u32 {
        let slots = Some(self.slots.requests.len() as u32);
        (slots.filter(|&slots| slots < self.most_slots)).unwrap_or(u32::MAX)
    }

    #[inline]
    pub(crate) fn slot(&mut self, index: u32) -> Option<&mut SendSlot> {
        Some(&mut self.slots.get_mut(index)?.0.transport)
    }

    /// The ring's index for the request that completes next.
    pub(crate) fn oldest_position(&self) -> u32 {
        self.base.wrapping_add(self.oldest)
    }

    pub(crate) fn copy_slot(&self, index: u32) -> Option<SendSlot> {
        Some(self.slots.get(index)?.0.transport)
    }

    pub(crate) fn id(&self, index: u32) -> u64 {
        (self.slots.get(index)).map_or(0, |(request, _)| request.id)
    }

    #[inline]
    pub(crate) fn operand(&self, index: u32) -> Operand {
        let request = self.slots.get(index);
        request.and_then(|it| it.0.operand).unwrap_or(Operand::None)
    }

    #[inline]
    pub(crate) fn is_signaled(&self, index: u32) -> bool {
        (self.slots.get(index)).is_none_or(|(request, _)| request.signaled)
    }

    /// The local side of a fetched request.
    #[inline]
    pub(crate) fn data(&self, index: u32) -> Data<'_> {
        let data = self.slots.get(index).and_then(|(request, data)| {
            let bytes = data.get(..request.data_len.into()).or_warn()?;
            Some(match request.is_inline {
                true => Data::Inline(bytes),
                false => Data::Sges(Sges::from(bytes)),
            })
        });
        data.unwrap_or(Data::Inline(&[]))
    }

    /// The request that completes next.
    pub(crate) fn oldest(&self) -> u32 {
        self.oldest
    }

    /// Whether request `index` is in the ring before `producer`, and has a slot.
    #[inline]
    pub(crate) fn can_fetch(&self, index: u32, producer: u32) -> bool {
        let [position, consumer] = [index, self.oldest].map(|index| self.base.wrapping_add(index));
        let has_slot = (index.wrapping_sub(self.oldest) as usize) < self.slots.requests.len();
        has_slot && (self.ring.geometry).holds(position, producer, consumer)
    }

    /// How many requests the ring has from `index` on, which has not completed.
    pub(crate) fn posted_from(&self, index: u32) -> u32 {
        let consumer = self.base.wrapping_add(self.oldest);
        let used = self.ring.geometry.used(self.ring.producer(), consumer);
        // A process can take requests back.
        used.saturating_sub(index.wrapping_sub(self.oldest))
    }

    /// As much of request `index` as `copy` holds, as it is in the ring now.
    pub(crate) fn peek<'a>(&self, index: u32, copy: &'a mut [u8]) -> &'a [u8] {
        let len = copy.len().min(self.limits.entry_len());
        let copy = copy.get_mut(..len).unwrap_or_default();
        self.ring.read(self.base.wrapping_add(index), copy);
        copy
    }

    /// Request `index`, which is in the ring, as events name it.
    pub(crate) fn describe(&self, index: u32) -> event::Request {
        event::Request {
            id: send::id(self.peek(index, &mut [0; size_of::<u64>()])),
            queue: event::Queue::Send,
            slot: self.ring.geometry.wrap(self.base.wrapping_add(index)),
            thread: None,
        }
    }

    /// Whether another request follows `index`, or less than half of the depth is in use.
    #[inline]
    fn can_wait_for_ack(&self, index: u32) -> bool {
        let used =
            (self.ring.geometry).used(self.ring.producer(), self.base.wrapping_add(self.oldest));
        used < self.most_slots / 2 || used > index.wrapping_sub(self.oldest).plus(1)
    }

    /// Copies request `index` out of the ring, once [`Self::can_fetch`] has said yes.
    #[inline]
    pub(crate) fn fetch(&mut self, index: u32) -> Result<Request, Fault> {
        let mut copy = [0; LONGEST_ENTRY];
        let copy = copy.get_mut(..self.limits.entry_len()).or_warn();
        let (copy, (fetched, room)) =
            (copy.zip(self.slots.get_mut(index))).ok_or(Fault::new(Reason::Malformed, index))?;
        self.ring.read(self.base.wrapping_add(index), copy);
        // A malformed request has nothing more to tell.
        *fetched = Fetched::default();
        fetched.id = send::id(copy);
        let (mut wqe, data) = SendWqe::decode(copy, &self.limits)?;
        let (bytes, is_inline) = match data {
            Data::Sges(sges) => (sges.as_bytes(), false),
            Data::Inline(bytes) => (bytes, true),
        };
        let signaled = wqe.signaled || self.signal_all;
        *fetched = Fetched {
            operand: Some(wqe.operand),
            len: wqe.request.len,
            opcode: completion::send_opcode(&wqe.request.opcode) as u8,
            flags: completion::send_flags(&wqe.request.opcode) as u8,
            signaled,
            is_inline,
            data_len: Target::from(room).copy_from(bytes.into()) as u16,
            id: wqe.id,
            transport: SendSlot::default(),
        };
        wqe.request.ack_optional = !signaled && self.can_wait_for_ack(index);
        Ok(wqe.request)
    }

    /// Frees the oldest request's slot, and returns its completion and whether that is wanted.
    #[inline]
    pub(crate) fn complete(&mut self, qp: Qpn, status: Status) -> Option<(Completion, bool)> {
        let (request, _) = self.slots.get(self.oldest)?;
        let mut completion = Completion::bare(request.id, qp, request.opcode.into(), status);
        if status == Status::Success {
            (completion.len, completion.flags) = (request.len, request.flags.into());
        }
        self.oldest = self.oldest.wrapping_add(1);
        let is_wanted = request.signaled || status != Status::Success;
        if is_wanted || !self.keeps_unsignaled {
            self.ring.set_consumer(self.base.wrapping_add(self.oldest));
        }
        Some((completion, is_wanted))
    }

    /// Forgets all that is posted, and starts again from request 0.
    pub(crate) fn discard(&mut self) {
        (self.base, self.oldest) = (self.ring.producer(), 0);
        self.ring.set_consumer(self.base);
    }
}
