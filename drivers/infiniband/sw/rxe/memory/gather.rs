// SPDX-License-Identifier: GPL-2.0

//! Reading the payloads of packets that are being sent.

use super::mkey::{local_range, Accessor, Mapping, Mkey};
use super::MkeyTable;
use crate::abi::send::Data;
use crate::abi::sge::Sges;
use kernel::alloc::Flags;
use kernel::prelude::*;
use kernel::sync::Arc;
use rdma::span::{Source, Target};
use rdma::verbs::Buffers;
use roce::invariant::{Exact, OrWarn};
use roce::{Fault, Range};

/// Where the first payload starts.
#[derive(Clone, Copy)]
pub(crate) enum Origin<'a> {
    Inline(&'a [u8]),
    /// At an offset in a scatter list.
    Local(Sges<'a>, Option<Buffers<'a>>, u32),
    Remote(Range),
}

impl<'a> Origin<'a> {
    #[inline]
    pub(crate) fn of(data: Data<'a>, buffers: Option<Buffers<'a>>, offset: u32) -> Self {
        match data {
            Data::Inline(bytes) => {
                Self::Inline(bytes.get(offset as usize..).or_warn().unwrap_or_default())
            }
            Data::Sges(sges) => Self::Local(sges, buffers, offset),
        }
    }

    /// The registered memory that holds `len` bytes from `skip` on.
    #[inline]
    fn ranges(self, skip: u32, len: u32) -> impl Iterator<Item = Range> + 'a {
        let none = || Sges::default().range(0, 0);
        let (mut buffers, mut remote) = match self {
            Self::Inline(_) => (none(), None),
            Self::Local(sges, _, offset) => (sges.range(offset.plus(skip), len), None),
            Self::Remote(range) => (none(), Some(range.part(skip, len))),
        };
        core::iter::from_fn(move || remote.take().or_else(|| buffers.next().map(local_range)))
    }
}

/// The payloads of consecutive packets, end to end.
pub(crate) struct Gather<'a> {
    pub(super) origin: Origin<'a>,
    pub(super) accessor: Accessor<'a>,
    /// It is a kernel consumer's, which reclaim may be waiting for.
    pub(super) is_kernel: bool,
    pub(super) keys: &'a MkeyTable,
    pub(super) cache: &'a mut Option<Arc<Mkey>>,
}

impl<'a> Gather<'a> {
    pub(crate) fn may_sleep(&self) -> bool {
        self.accessor.paging.may_sleep()
    }

    /// For memory to copy the payloads to.
    pub(crate) fn allocation_flags(&self) -> Flags {
        if self.may_sleep() && !self.is_kernel {
            GFP_KERNEL
        } else {
            GFP_ATOMIC
        }
    }

    /// Checks that `len` bytes may be read, and says whether any are paged on demand.
    pub(crate) fn check(&mut self, len: u32) -> Result<bool, Fault> {
        (self.origin.ranges(0, len)).try_fold(false, |is_paged, range| {
            let key = Mkey::cached(self.cache, self.keys, range.rkey.0)?;
            Ok(key.check(&self.accessor, range)? || is_paged)
        })
    }

    /// Calls `append` with each piece of `len` bytes from `offset` on.
    #[inline]
    pub(crate) fn read(
        &mut self,
        offset: u32,
        len: u32,
        mut append: impl FnMut(Source<'_>),
    ) -> Result<(), Fault> {
        if let Origin::Inline(bytes @ [_, ..]) = self.origin {
            append(Source::from(bytes).slice(offset as usize, len as usize));
        }
        self.origin.ranges(offset, len).try_for_each(|range| {
            let key = Mkey::cached(self.cache, self.keys, range.rkey.0)?;
            key.open(&self.accessor, range, |mapping| mapping.read(&mut append))
        })
    }

    /// Fills `target`, whose key may be open, with the bytes from `offset` on.
    pub(crate) fn read_nested(&self, offset: u32, mut target: Target<'_>) -> Result<(), Fault> {
        if let Origin::Inline(bytes) = self.origin {
            target.copy_from(Source::from(bytes).slice(offset as usize, usize::MAX));
        }
        let (mut done, mut other_key) = (0usize, None);
        for range in self.origin.ranges(offset, target.len() as u32) {
            let key = match &*self.cache {
                Some(key) if key.is_entry_for(range.rkey.0) => key,
                _ => Mkey::cached(&mut other_key, self.keys, range.rkey.0)?,
            };
            key.open_nested(self.accessor, range, |mapping| {
                mapping.read(|piece| {
                    done = done.plus(target.slice(done, usize::MAX).copy_from(piece));
                })
            })?;
        }
        Ok(())
    }

    /// Lets `send` read from 1 to `most` payloads of `len` bytes from `offset` on, and tells it how
    /// many. Those that lie in one buffer share one check of its key.
    #[inline]
    pub(crate) fn read_packets(
        &mut self,
        offset: u32,
        len: u32,
        most: u32,
        mut send: impl FnMut(u32, &mut PayloadReader<'_, 'a>) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let first = (most > 1).then(|| self.origin.ranges(offset, len.times(most)).next());
        let whole = |range: Range| Some((range, range.len.checked_div(len)?));
        if let Some((range, packets @ 2..)) = first.flatten().and_then(whole) {
            let key = Mkey::cached(self.cache, self.keys, range.rkey.0)?;
            let range = range.part(0, packets.times(len));
            let sent = key.open(&self.accessor, range, |mapping| {
                let mut reader = PayloadReader::Mapped(&mapping, Source::from(&[][..]), 0);
                Ok(send(packets, &mut reader))
            });
            // If the check failed, the first packets may yet be sound.
            if let Ok(sent) = sent {
                return sent;
            }
        }
        send(1, &mut PayloadReader::Unchecked(self, offset))
    }
}

pub(crate) enum PayloadReader<'r, 'a> {
    /// With the contiguous memory that was last found, and its offset.
    Mapped(&'r Mapping<'r>, Source<'r>, usize),
    Unchecked(&'r mut Gather<'a>, u32),
}

impl PayloadReader<'_, '_> {
    /// As [`Gather::read`], at offsets that never go back.
    #[inline]
    pub(crate) fn read(
        &mut self,
        offset: u32,
        len: u32,
        mut append: impl FnMut(Source<'_>),
    ) -> Result<(), Fault> {
        let (mapping, piece, piece_at) = match self {
            Self::Mapped(mapping, piece, piece_at) => (*mapping, piece, piece_at),
            Self::Unchecked(gather, start) => return gather.read(start.plus(offset), len, append),
        };
        let (mut offset, end) = (offset as usize, offset.plus(len) as usize);
        while offset < end {
            let part = piece.slice(offset.minus(*piece_at), end.minus(offset));
            if part.is_empty() {
                (*piece, *piece_at) = (mapping.source(offset)?, offset);
            } else {
                append(part);
                offset = offset.plus(part.len());
            }
        }
        Ok(())
    }
}
