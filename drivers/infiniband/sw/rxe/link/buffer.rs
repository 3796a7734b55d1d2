// SPDX-License-Identifier: GPL-2.0

//! Memory for a copy of payloads, outside any socket buffer.

use core::iter::once;
use kernel::alloc::Flags;
use kernel::page::PAGE_SIZE;
use kernel::prelude::{KVec, Result};
use rdma::span::{Source, Target};
use roce::invariant::Exact;
use roce::Fault;

/// Bytes in pieces of at most a page, because a softirq cannot count on a larger allocation.
pub(super) struct Buffer {
    /// The first piece is kept apart, so that a buffer of one piece needs no list.
    first: KVec<u8>,
    others: KVec<KVec<u8>>,
}

impl Buffer {
    pub(super) fn zeroed(len: usize, flags: Flags) -> Result<Self> {
        let piece_at = |offset| KVec::zeroed(len.minus(offset).min(PAGE_SIZE), flags);
        let other_offsets = (PAGE_SIZE..len).step_by(PAGE_SIZE);
        let mut others = KVec::with_capacity(other_offsets.len(), flags)?;
        for offset in other_offsets {
            others.push_within_capacity(piece_at(offset)?)?;
        }
        Ok(Self {
            first: piece_at(0)?,
            others,
        })
    }

    /// Lets `fill` write each piece, and tells it the piece's offset in the buffer.
    pub(super) fn fill(
        &mut self,
        mut fill: impl FnMut(usize, Target<'_>) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        for (index, piece) in self.pieces_mut().enumerate() {
            fill(index.times(PAGE_SIZE), piece.as_mut_slice().into())?;
        }
        Ok(())
    }

    /// Copies as much of `source` as fits into the buffer, from `offset` on.
    pub(super) fn copy_from(&mut self, offset: usize, mut source: Source<'_>) {
        let mut offset_in_piece = offset % PAGE_SIZE;
        for piece in self.pieces_mut().skip(offset / PAGE_SIZE) {
            let mut piece = Target::from(piece.as_mut_slice());
            let copied = piece.slice(offset_in_piece, usize::MAX).copy_from(source);
            source = source.slice(copied, usize::MAX);
            if source.is_empty() {
                break;
            }
            offset_in_piece = 0;
        }
    }

    /// Fills `target` with the bytes from `offset` on.
    pub(super) fn copy_to(&self, offset: usize, mut target: Target<'_>) {
        let mut offset_in_piece = offset % PAGE_SIZE;
        let mut copied = 0usize;
        for piece in self.pieces().skip(offset / PAGE_SIZE) {
            let piece = Source::from(piece.as_slice()).slice(offset_in_piece, usize::MAX);
            copied = copied.plus(target.slice(copied, usize::MAX).copy_from(piece));
            if copied == target.len() {
                break;
            }
            offset_in_piece = 0;
        }
    }

    fn pieces(&self) -> impl Iterator<Item = &KVec<u8>> {
        once(&self.first).chain(&self.others)
    }

    fn pieces_mut(&mut self) -> impl Iterator<Item = &mut KVec<u8>> {
        once(&mut self.first).chain(&mut self.others)
    }
}
