// SPDX-License-Identifier: GPL-2.0

//! Scatter lists: arrays of `struct rxe_sge`.

use super::field;
use roce::{Fault, Reason};

/// The size of `struct rxe_sge`.
pub(crate) const SGE_LEN: usize = 16;

offsets! { rxe_sge, of size SGE_LEN:
    ADDR = 0 => addr,
    LENGTH = 8 => length,
    LKEY = 12 => lkey,
}

/// One local buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Sge {
    pub(crate) address: u64,
    pub(crate) len: u32,
    pub(crate) lkey: u32,
}

/// An iterator over the entries of a scatter list, which lies in a private copy of a slot.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Sges<'a>(&'a [u8]);

impl Iterator for Sges<'_> {
    type Item = Sge;

    #[inline]
    fn next(&mut self) -> Option<Sge> {
        let (entry, rest) = self.0.split_first_chunk::<SGE_LEN>()?;
        self.0 = rest;
        Some(Sge {
            address: field::u64(entry, offset::ADDR),
            len: field::u32(entry, offset::LENGTH),
            lkey: field::u32(entry, offset::LKEY),
        })
    }
}

impl<'a> From<&'a [u8]> for Sges<'a> {
    #[inline]
    fn from(entries: &'a [u8]) -> Self {
        Self(entries)
    }
}

impl<'a> Sges<'a> {
    #[inline]
    pub(crate) fn as_bytes(self) -> &'a [u8] {
        self.0
    }

    /// The first `count` entries of `data`. Fails if that is more than `max_sge`, or than it has.
    #[inline]
    pub(crate) fn new(data: &'a [u8], count: u32, max_sge: u32) -> Result<Self, Fault> {
        match data.get(..list_len(count)) {
            Some(entries) if count <= max_sge => Ok(Self(entries)),
            _ => Err(Fault::new(Reason::Malformed, count)),
        }
    }

    /// The sum of the entries' lengths, or `u32::MAX` if it is more.
    ///
    /// The ring has a total too, but rdma-core 56 gets that wrong for entries of unequal lengths.
    #[inline]
    pub(crate) fn total(self) -> u32 {
        self.fold(0, |total, sge| total.saturating_add(sge.len))
    }

    /// The parts of the buffers that hold `len` bytes of the message from `offset` on.
    #[inline]
    pub(crate) fn range(self, offset: u32, len: u32) -> SgeRange<'a> {
        SgeRange {
            sges: self,
            to_skip: offset,
            to_take: len,
        }
    }
}

/// An iterator over the parts of a scatter list that hold a range of its bytes. None is empty.
pub(crate) struct SgeRange<'a> {
    sges: Sges<'a>,
    /// How many bytes of `sges` come before the range.
    to_skip: u32,
    /// How many bytes of the range are left.
    to_take: u32,
}

impl Iterator for SgeRange<'_> {
    type Item = Sge;

    #[inline]
    fn next(&mut self) -> Option<Sge> {
        loop {
            let sge = self.sges.next()?;
            let skipped = self.to_skip.min(sge.len);
            let taken = sge.len.wrapping_sub(skipped).min(self.to_take);
            self.to_skip = self.to_skip.wrapping_sub(skipped);
            self.to_take = self.to_take.wrapping_sub(taken);
            if taken > 0 {
                return Some(Sge {
                    address: sge.address.wrapping_add(skipped.into()),
                    len: taken,
                    lkey: sge.lkey,
                });
            }
        }
    }
}

/// The bytes that `count` entries take.
#[inline]
pub(super) fn list_len(count: u32) -> usize {
    (count as usize).saturating_mul(SGE_LEN)
}

/// Writes `sges` at the start of `data` and returns their number. Fails if it is above `max_sge`.
pub(super) fn encode(
    sges: impl IntoIterator<Item = Sge>,
    max_sge: u32,
    data: &mut [u8],
) -> Result<u32, Fault> {
    let mut entries = data.chunks_exact_mut(SGE_LEN).take(max_sge as usize);
    let mut count = 0u32;
    for sge in sges {
        count = count.saturating_add(1);
        let entry = entries.next().ok_or(Fault::new(Reason::Malformed, count))?;
        field::put_u64(entry, offset::ADDR, sge.address);
        field::put_u32(entry, offset::LENGTH, sge.len);
        field::put_u32(entry, offset::LKEY, sge.lkey);
    }
    Ok(count)
}
