// SPDX-License-Identifier: GPL-2.0

//! The driver's private copies of the send requests that are under way.
//!
//! A process can rewrite its ring at any time. So a request is copied out of it once and checked,
//! and only that copy is used until the request completes.

use crate::abi::completion;
use crate::abi::send::{offset, Data, Limits, Operand, SendWqe};
use crate::abi::sge::Sges;
use kernel::prelude::*;
use rdma::span::Target;
use roce::invariant::{Exact, OrWarn};
use roce::SendSlot;

/// What is kept of a request from its fetch to its completion, apart from its [`Data`].
#[derive(Clone, Default)]
pub(super) struct Fetched {
    /// The transport's own state for the request.
    pub(super) transport: SendSlot,
    /// This is `None` for a malformed request.
    pub(super) operand: Option<Operand>,
    pub(super) id: u64,
    pub(super) len: u32,
    pub(super) completion_opcode: u8,
    pub(super) completion_flags: u8,
    pub(super) signaled: bool,
    is_inline: bool,
    /// The length in bytes of the scatter list or the inline data.
    data_len: u16,
}

/// Room for the requests that are under way. Making it and dropping it may sleep.
///
/// The number of slots is a power of two, and the low bits of a request's index choose its slot.
pub(crate) struct SendSlots {
    requests: KVVec<Fetched>,
    /// For each slot, `stride` bytes for a scatter list or inline data.
    data: KVVec<u8>,
    stride: usize,
}

impl SendSlots {
    /// `count` slots, which must be a power of two, for requests within `limits`.
    pub(crate) fn new(count: u32, limits: &Limits) -> Result<Self> {
        let count = count as usize;
        let stride = limits.entry_len().minus(offset::DATA);
        Ok(Self {
            requests: KVVec::from_elem(Fetched::default(), count, GFP_KERNEL_ACCOUNT)?,
            data: KVVec::zeroed(count.times(stride), GFP_KERNEL_ACCOUNT)?,
            stride,
        })
    }

    #[inline]
    pub(super) fn count(&self) -> u32 {
        self.requests.len() as u32
    }

    #[inline]
    pub(super) fn request(&self, index: u32) -> Option<&Fetched> {
        self.requests.get(self.position(index)).or_warn()
    }

    #[inline]
    pub(super) fn request_mut(&mut self, index: u32) -> Option<&mut Fetched> {
        let position = self.position(index);
        self.requests.get_mut(position).or_warn()
    }

    /// The scatter list or the inline data of request `index`.
    #[inline]
    pub(super) fn data(&self, index: u32) -> Option<Data<'_>> {
        let request = self.request(index)?;
        let start = self.position(index).times(self.stride);
        let end = start.plus(request.data_len.into());
        let bytes = self.data.get(start..end).or_warn()?;
        if request.is_inline {
            Some(Data::Inline(bytes))
        } else {
            Some(Data::Sges(Sges::from(bytes)))
        }
    }

    /// Keeps `wqe` and its `data` as request `index`.
    #[inline]
    pub(super) fn store(&mut self, index: u32, wqe: &SendWqe, data: Data<'_>) {
        let bytes = match data {
            Data::Sges(sges) => sges.as_bytes(),
            Data::Inline(bytes) => bytes,
        };
        let start = self.position(index).times(self.stride);
        let room = self.data.get_mut(start..start.plus(self.stride)).or_warn();
        let data_len = Target::from(room.unwrap_or_default()).copy_from(bytes.into());
        if let Some(request) = self.request_mut(index) {
            *request = Fetched {
                transport: SendSlot::default(),
                operand: Some(wqe.operand),
                id: wqe.id,
                len: wqe.request.len,
                completion_opcode: completion::send_opcode(&wqe.request.opcode) as u8,
                completion_flags: completion::send_flags(&wqe.request.opcode) as u8,
                signaled: wqe.signaled,
                is_inline: matches!(data, Data::Inline(_)),
                data_len: data_len as u16,
            };
        }
    }

    /// Keeps only the `id` of the malformed request `index`, which is all that its completion
    /// needs.
    pub(super) fn store_malformed(&mut self, index: u32, id: u64) {
        if let Some(request) = self.request_mut(index) {
            *request = Fetched {
                id,
                ..Fetched::default()
            };
        }
    }

    /// Takes over the requests of `smaller`.
    pub(super) fn copy_from(&mut self, smaller: &Self) {
        // More bits of an index count here. With the old slots repeated, any value of those bits
        // leads to the right request.
        fill_with_repeats(&mut self.requests, &smaller.requests);
        fill_with_repeats(&mut self.data, &smaller.data);
    }

    /// The number of the slot for request `index`.
    #[inline]
    fn position(&self, index: u32) -> usize {
        index as usize & self.requests.len().wrapping_sub(1)
    }
}

fn fill_with_repeats<T: Clone>(target: &mut [T], pattern: &[T]) {
    for chunk in target.chunks_exact_mut(pattern.len()) {
        chunk.clone_from_slice(pattern);
    }
}
