// SPDX-License-Identifier: GPL-2.0

//! Reading the payloads of packets that are being sent.

use super::mkey::{local_range, Accessor, Mapping, Mkey};
use super::{MkeyTable, Residency};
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
    /// At `offset` in a request's scatter list.
    Local {
        sges: Sges<'a>,
        /// What a kernel consumer lends with the request.
        buffers: Option<Buffers<'a>>,
        offset: u32,
    },
    /// In the range that the peer's READ asks for.
    Remote(Range),
}

impl<'a> Origin<'a> {
    /// The place at `offset` in a request's data.
    #[inline]
    pub(crate) fn of(data: Data<'a>, buffers: Option<Buffers<'a>>, offset: u32) -> Self {
        match data {
            Data::Inline(bytes) => {
                Self::Inline(bytes.get(offset as usize..).or_warn().unwrap_or_default())
            }
            Data::Sges(sges) => Self::Local {
                sges,
                buffers,
                offset,
            },
        }
    }

    /// The registered memory that holds `len` bytes from `skip` on.
    #[inline]
    fn ranges(self, skip: u32, len: u32) -> impl Iterator<Item = Range> + 'a {
        let mut remote = match self {
            Self::Remote(range) => Some(range.part(skip, len)),
            Self::Inline(_) | Self::Local { .. } => None,
        };
        let mut local = match self {
            Self::Local { sges, offset, .. } => sges.range(offset.plus(skip), len),
            Self::Inline(_) | Self::Remote(_) => Sges::default().range(0, 0),
        };
        core::iter::from_fn(move || remote.take().or_else(|| local.next().map(local_range)))
    }
}

/// The payloads of consecutive packets, end to end.
pub(crate) struct Gather<'a> {
    pub(super) origin: Origin<'a>,
    pub(super) accessor: Accessor<'a>,
    /// The QP is a kernel consumer's, which reclaim may be waiting for.
    pub(super) is_kernel: bool,
    pub(super) keys: &'a MkeyTable,
    /// The key that the QP last used for such an access.
    pub(super) cache: &'a mut Option<Arc<Mkey>>,
}

impl<'a> Gather<'a> {
    pub(crate) fn may_sleep(&self) -> bool {
        self.accessor.paging.may_sleep()
    }

    /// How to allocate memory for a copy of the payloads.
    pub(crate) fn allocation_flags(&self) -> Flags {
        if self.may_sleep() && !self.is_kernel {
            GFP_KERNEL
        } else {
            GFP_ATOMIC
        }
    }

    /// Checks that `len` bytes may be read. They count as paged on demand if any of them is.
    pub(crate) fn check(&mut self, len: u32) -> Result<Residency, Fault> {
        let mut residency = Residency::Pinned;
        for range in self.origin.ranges(0, len) {
            let key = Mkey::cached(self.cache, self.keys, range.rkey.0)?;
            if key.check(&self.accessor, range)? == Residency::OnDemand {
                residency = Residency::OnDemand;
            }
        }
        Ok(residency)
    }

    /// Calls `append` with each piece of `len` bytes from `offset` on.
    #[inline]
    pub(crate) fn read(
        &mut self,
        offset: u32,
        len: u32,
        mut append: impl FnMut(Source<'_>),
    ) -> Result<(), Fault> {
        if let Origin::Inline(bytes) = self.origin {
            if !bytes.is_empty() {
                append(Source::from(bytes).slice(offset as usize, len as usize));
            }
            return Ok(());
        }
        for range in self.origin.ranges(offset, len) {
            let key = Mkey::cached(self.cache, self.keys, range.rkey.0)?;
            key.open(&self.accessor, range, |mapping| mapping.read(&mut append))?;
        }
        Ok(())
    }

    /// Fills `target` with the bytes from `offset` on. The caller may have another key open, such
    /// as that of `target`.
    pub(crate) fn read_nested(&self, offset: u32, mut target: Target<'_>) -> Result<(), Fault> {
        if let Origin::Inline(bytes) = self.origin {
            target.copy_from(Source::from(bytes).slice(offset as usize, usize::MAX));
            return Ok(());
        }
        let mut done = 0usize;
        // The QP's own cache cannot be changed through `&self`.
        let mut other_key = None;
        for range in self.origin.ranges(offset, target.len() as u32) {
            let key = match &*self.cache {
                Some(key) if key.is_entry_for(range.rkey.0) => key,
                _ => Mkey::cached(&mut other_key, self.keys, range.rkey.0)?,
            };
            key.open_nested(self.accessor, range, |mapping| {
                mapping.read(|piece| {
                    let copied = target.slice(done, usize::MAX).copy_from(piece);
                    done = done.plus(copied);
                })
            })?;
        }
        Ok(())
    }

    /// Calls `send` once, with a number of packets from 1 to `most` and a reader of their payloads.
    ///
    /// The payloads have `len` bytes each, and start at `offset`. Those that lie in one buffer are
    /// sent together, so that they share one check of its key.
    #[inline]
    pub(crate) fn read_packets(
        &mut self,
        offset: u32,
        len: u32,
        most: u32,
        mut send: impl FnMut(u32, &mut PayloadReader<'_, 'a>) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        if let Some(Run { range, packets }) = self.run_in_one_buffer(offset, len, most) {
            let key = Mkey::cached(self.cache, self.keys, range.rkey.0)?;
            let opened = key.open(&self.accessor, range, |mapping| {
                let mut reader = PayloadReader::Mapped {
                    mapping: &mapping,
                    piece: Source::from(&[][..]),
                    piece_offset: 0,
                };
                Ok(send(packets, &mut reader))
            });
            // If the key does not allow the whole run, it may still allow the first packet.
            if let Ok(sent) = opened {
                return sent;
            }
        }
        let mut reader = PayloadReader::Unchecked {
            gather: self,
            start: offset,
        };
        send(1, &mut reader)
    }

    /// The payloads from `offset` on that lie wholly in one buffer, if there are at least two.
    #[inline]
    fn run_in_one_buffer(&self, offset: u32, len: u32, most: u32) -> Option<Run> {
        if most < 2 {
            return None;
        }
        let buffer = self.origin.ranges(offset, len.times(most)).next()?;
        let packets = buffer.len.checked_div(len)?;
        if packets < 2 {
            return None;
        }
        let range = buffer.part(0, packets.times(len));
        Some(Run { range, packets })
    }
}

/// The payloads of several packets that lie in one buffer.
struct Run {
    range: Range,
    packets: u32,
}

/// Reads the payloads that [`Gather::read_packets`] offers.
pub(crate) enum PayloadReader<'r, 'a> {
    /// Their key has been checked, and is open.
    Mapped {
        mapping: &'r Mapping<'r>,
        /// The contiguous memory that was last found, which usually has the next payload too.
        piece: Source<'r>,
        /// Where `piece` starts in the mapping.
        piece_offset: usize,
    },
    /// Each read checks its keys. The payload starts at offset `start` of `gather`.
    Unchecked {
        gather: &'r mut Gather<'a>,
        start: u32,
    },
}

impl PayloadReader<'_, '_> {
    /// Calls `append` with each piece of `len` bytes from `offset` on. No call may have a lower
    /// offset than the one before.
    #[inline]
    pub(crate) fn read(
        &mut self,
        offset: u32,
        len: u32,
        mut append: impl FnMut(Source<'_>),
    ) -> Result<(), Fault> {
        match self {
            Self::Unchecked { gather, start } => gather.read(start.plus(offset), len, append),
            Self::Mapped {
                mapping,
                piece,
                piece_offset,
            } => {
                let end = offset.plus(len) as usize;
                let mut offset = offset as usize;
                while offset < end {
                    let part = piece.slice(offset.minus(*piece_offset), end.minus(offset));
                    if part.is_empty() {
                        *piece = mapping.source(offset)?;
                        *piece_offset = offset;
                    } else {
                        append(part);
                        offset = offset.plus(part.len());
                    }
                }
                Ok(())
            }
        }
    }
}
