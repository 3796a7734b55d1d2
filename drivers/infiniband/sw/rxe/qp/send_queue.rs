// SPDX-License-Identifier: GPL-2.0

//! The consumer's side of a send ring, with private copies of the requests under way.

use crate::abi::completion::Completion;
use crate::abi::send::{self, offset, Data, Limits, Operand, SendWqe};
use crate::abi::sge::{Sges, SGE_LEN};
use crate::limits;
use crate::ring::Ring;
use kernel::prelude::*;
use kernel::sync::Arc;
use rdma::span::Target;
use roce::{Fault, Qpn, Request, Slot, Status};

pub(super) const LONGEST_ENTRY: usize = offset::DATA + limits::INLINE_BYTES as usize;
static_assert!(limits::SGES as usize <= limits::INLINE_BYTES as usize / SGE_LEN);

/// A process's queue starts with this many places, and grows with what it has outstanding.
const FIRST_PLACES: u32 = 4;

fn repeat_into<T: Clone>(new: &mut [T], old: &[T]) {
    for (to, from) in new.iter_mut().zip(old.iter().cycle()) {
        to.clone_from(from);
    }
}

/// A request between its fetch and its completion.
#[derive(Clone)]
pub(super) struct Outstanding {
    pub(super) transport: Slot,
    pub(super) operand: Operand,
    id: u64,
    len: u32,
    opcode: u8,
    flags: u8,
    signaled: bool,
    is_inline: bool,
    /// The bytes of its scatter list or inline data.
    data_len: u16,
}

impl Outstanding {
    fn malformed(id: u64) -> Self {
        Self {
            transport: Slot::default(),
            operand: Operand::None,
            id,
            len: 0,
            opcode: 0,
            flags: 0,
            signaled: true,
            is_inline: false,
            data_len: 0,
        }
    }
}

/// Requests are named by the transport's index, which is 0 for the first one after a reset.
pub(super) struct SendQueue {
    pub(super) ring: Arc<Ring>,
    pub(super) limits: Limits,
    /// The ring's index for request 0.
    base: u32,
    /// The request that completes next.
    oldest: u32,
    /// A power of two of places. The ring may hold more requests, which then wait in it.
    outstanding: KVVec<Outstanding>,
    most_places: u32,
    /// For each place, `stride` bytes of scatter list or inline data.
    data: KVVec<u8>,
    stride: usize,
}

impl SendQueue {
    pub(super) fn new(ring: Arc<Ring>, limits: Limits, depth: u32) -> Result<Self> {
        let mut queue = Self {
            ring,
            limits,
            base: 0,
            oldest: 0,
            outstanding: KVVec::new(),
            // Every request that is sent takes a PSN, so the window bounds them too.
            most_places: depth.min(roce::MAX_WINDOW).next_power_of_two(),
            data: KVVec::new(),
            stride: limits.entry_len().saturating_sub(offset::DATA),
        };
        // A kernel consumer posts from where nothing can be allocated.
        queue.grow(if limits.kernel { depth } else { FIRST_PLACES })?;
        Ok(queue)
    }

    /// Makes places for `wanted` requests, as far as the depth goes. May sleep.
    pub(super) fn grow(&mut self, wanted: u32) -> Result {
        let places = wanted.min(self.most_places).next_power_of_two() as usize;
        if places <= self.outstanding.len() {
            return Ok(());
        }
        // With the old places repeated, each request is found under the wider mask too.
        let mut outstanding =
            KVVec::from_elem(Outstanding::malformed(0), places, GFP_KERNEL_ACCOUNT)?;
        let mut data = KVVec::zeroed(places.saturating_mul(self.stride), GFP_KERNEL_ACCOUNT)?;
        repeat_into(&mut outstanding, &self.outstanding);
        repeat_into(&mut data, &self.data);
        (self.outstanding, self.data) = (outstanding, data);
        Ok(())
    }

    /// How many posted requests it takes for [`Self::grow`] to be of use.
    pub(super) fn grows_beyond(&self) -> u32 {
        Some(self.outstanding.len() as u32)
            .filter(|&places| places < self.most_places)
            .unwrap_or(u32::MAX)
    }

    #[inline]
    fn place(&self, index: u32) -> usize {
        index as usize & self.outstanding.len().wrapping_sub(1)
    }

    #[inline]
    pub(super) fn get(&mut self, index: u32) -> Option<&mut Outstanding> {
        let place = self.place(index);
        self.outstanding.get_mut(place)
    }

    #[inline]
    pub(super) fn is_signaled(&self, index: u32) -> bool {
        self.outstanding
            .get(self.place(index))
            .is_none_or(|request| request.signaled)
    }

    /// Whether another request follows `index`, or less than half of the depth is in use.
    #[inline]
    pub(super) fn can_linger(&self, index: u32) -> bool {
        let used = self
            .ring
            .geometry
            .used(self.ring.producer(), self.base.wrapping_add(self.oldest));
        let following = used.saturating_sub(index.wrapping_sub(self.oldest));
        used < self.most_places / 2 || following > 1
    }

    /// The local side of a fetched request.
    #[inline]
    pub(super) fn data(&self, index: u32) -> Data<'_> {
        let place = self.place(index);
        let data = self.outstanding.get(place).and_then(|request| {
            let bytes = self
                .data
                .get(place.wrapping_mul(self.stride)..)?
                .get(..request.data_len.into())?;
            Some(if request.is_inline {
                Data::Inline(bytes)
            } else {
                Data::Sges(Sges::from(bytes))
            })
        });
        data.unwrap_or(Data::Inline(&[]))
    }

    /// Whether request `index` is in the ring, and has a place.
    #[inline]
    pub(super) fn can_fetch(&self, index: u32) -> bool {
        let (position, consumer) = (
            self.base.wrapping_add(index),
            self.base.wrapping_add(self.oldest),
        );
        let has_place = (index.wrapping_sub(self.oldest) as usize) < self.outstanding.len();
        has_place && (self.ring.geometry).holds(position, self.ring.producer(), consumer)
    }

    /// Copies request `index` out of the ring, once [`Self::can_fetch`] has said yes.
    #[inline]
    pub(super) fn fetch(&mut self, index: u32) -> Option<Result<Request, Fault>> {
        let mut copy = [0; LONGEST_ENTRY];
        let copy = copy.get_mut(..self.limits.entry_len())?;
        self.ring.read(self.base.wrapping_add(index), copy);
        let place = self.place(index);
        let outstanding = self.outstanding.get_mut(place)?;
        *outstanding = Outstanding::malformed(send::id(copy));
        let (wqe, data) = match SendWqe::decode(copy, &self.limits) {
            Ok(decoded) => decoded,
            Err(fault) => return Some(Err(fault)),
        };
        let (bytes, is_inline) = match data {
            Data::Sges(sges) => (sges.as_bytes(), false),
            Data::Inline(bytes) => (bytes, true),
        };
        let room = self
            .data
            .get_mut(place.wrapping_mul(self.stride)..)?
            .get_mut(..self.stride)?;
        let success = Completion::sent(wqe.id, Qpn::default(), &wqe.request);
        outstanding.data_len = Target::from(room).copy_from(bytes.into()) as u16;
        (
            outstanding.operand,
            outstanding.signaled,
            outstanding.is_inline,
        ) = (wqe.operand, wqe.signaled, is_inline);
        (outstanding.len, outstanding.opcode, outstanding.flags) =
            (success.len, success.opcode as u8, success.flags as u8);
        Some(Ok(wqe.request))
    }

    /// Frees the oldest request's slot, and returns its completion and whether that is wanted.
    #[inline]
    pub(super) fn complete(&mut self, qp: Qpn, status: Status) -> Option<(Completion, bool)> {
        let request = self.outstanding.get(self.place(self.oldest))?;
        let mut completion = Completion::failed_send(request.id, qp, status);
        completion.opcode = request.opcode.into();
        if status == Status::Success {
            (completion.len, completion.flags) = (request.len, request.flags.into());
        }
        self.oldest = self.oldest.wrapping_add(1);
        self.ring.set_consumer(self.base.wrapping_add(self.oldest));
        Some((completion, request.signaled || status != Status::Success))
    }

    /// Forgets all that is posted, and starts again from request 0.
    pub(super) fn discard(&mut self) {
        (self.base, self.oldest) = (self.ring.producer(), 0);
        self.ring.set_consumer(self.base);
    }
}
