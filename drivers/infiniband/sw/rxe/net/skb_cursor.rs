// SPDX-License-Identifier: GPL-2.0

//! Reads the bytes of a received socket buffer, which may lie in any number of pieces.

use rdma::net::Incoming;
use rdma::span::{Source, Target};
use roce::icrc::RESIDUE;
use roce::invariant::{holds, Exact};
use roce::wire::{Headers, BTH_LEN};

/// A base transport header that has not been parsed or verified, as two big-endian numbers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct RawBth {
    /// The first eight bytes, from the opcode to the destination QP.
    pub(super) front: u64,
    /// The last four bytes: the AckReq bit and the PSN.
    pub(super) last_word: u32,
}

impl RawBth {
    #[inline]
    pub(super) fn destination_qpn(self) -> u32 {
        Headers::destination_in(self.front).get()
    }

    /// Whether the packet neither ends a message nor asks for an ACK.
    #[inline]
    pub(super) fn is_partial(self) -> bool {
        Headers::is_partial(self.front, self.last_word)
    }
}

/// A range of the bytes of an [`Incoming`].
#[derive(Clone, Copy)]
pub(super) struct SkbCursor<'a> {
    incoming: &'a Incoming,
    /// As much of the range's start as is contiguous in memory, which is usually all of the range.
    /// It is empty if the piece that the range starts in has not been looked up yet.
    front: Source<'a>,
    pub(super) start: usize,
    pub(super) len: usize,
}

impl<'a> SkbCursor<'a> {
    #[inline]
    pub(super) fn new(incoming: &'a Incoming, start: usize, len: usize) -> Self {
        Self {
            incoming,
            front: incoming.piece(start).slice(0, len),
            start,
            len,
        }
    }

    /// Copies as many bytes from `offset` on as fit into `target`, and returns that number.
    #[inline]
    pub(super) fn copy_to(&self, offset: usize, mut target: Target<'_>) -> usize {
        let mut rest = self.part(offset, target.len());
        let mut copied = 0usize;
        while let Some(piece) = rest.next_piece() {
            copied = copied.plus(target.slice(copied, usize::MAX).copy_from(piece));
        }
        copied
    }

    /// Up to `len` bytes of the range, from `offset` on.
    #[inline]
    pub(super) fn part(self, offset: usize, len: usize) -> Self {
        let offset = offset.min(self.len);
        let len = len.min(self.len.minus(offset));
        Self {
            incoming: self.incoming,
            front: self.front.slice(offset, len),
            start: self.start.plus(offset),
            len,
        }
    }

    /// The range without its first `len` bytes.
    #[inline]
    pub(super) fn skip(self, len: usize) -> Self {
        self.part(len, usize::MAX).with_front()
    }

    /// The base transport header at the start of the range, unless the range is too short for one.
    #[inline]
    pub(super) fn bth(&self) -> Option<RawBth> {
        let bytes = self.front.first_twelve().or_else(|| {
            // The header is cut short, or lies in more than one piece.
            let mut copy = [0; BTH_LEN];
            let len = self.copy_to(0, Target::from(&mut copy[..]));
            Source::from(copy.get(..len)?).first_twelve()
        })?;
        Some(RawBth {
            front: bytes.first_eight,
            last_word: bytes.last_four,
        })
    }

    /// Continues the CRC `seed` over the range.
    #[inline]
    pub(super) fn crc32(mut self, seed: u32) -> u32 {
        let mut crc = seed;
        while let Some(piece) = self.next_piece() {
            crc = piece.crc32(crc);
        }
        crc
    }

    /// Whether the range ends with the right ICRC for a CRC that starts with `seed`.
    #[inline]
    pub(super) fn has_right_icrc(self, seed: u32) -> bool {
        self.crc32(seed) == RESIDUE
    }

    /// The same range, with its first piece looked up if that has not been done.
    #[inline]
    fn with_front(self) -> Self {
        if self.front.is_empty() && self.len > 0 {
            Self::new(self.incoming, self.start, self.len)
        } else {
            self
        }
    }

    /// Removes the first contiguous piece from the range and returns it.
    #[inline]
    fn next_piece(&mut self) -> Option<Source<'a>> {
        if self.len == 0 {
            return None;
        }
        *self = self.with_front();
        let piece = self.front;
        if !holds(!piece.is_empty()) {
            return None;
        }
        *self = self.part(piece.len(), usize::MAX);
        Some(piece)
    }
}
