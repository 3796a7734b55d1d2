// SPDX-License-Identifier: GPL-2.0

//! Gathering the payload of a packet that is being sent.

use super::memory::local_range;
use crate::abi::send::Data;
use crate::abi::sge::Sges;
use crate::device::Device;
use crate::key::{Accessor, Key, Need};
use crate::qp::send_queue::SendQueue;
use kernel::sync::Arc;
use rdma::span;
use roce::{Fault, Range, Source};

/// The bytes of an outgoing packet's payload.
pub(super) struct Contents<'a> {
    pub(super) len: u32,
    pub(super) accessor: Accessor,
    pub(super) need: Need,
    pub(super) device: &'a Device,
    pub(super) cache: &'a mut Option<Arc<Key>>,
    pub(super) from: Origin<'a>,
}

pub(super) enum Origin<'a> {
    Inline(span::Source<'a>),
    Buffers { sges: Sges<'a>, offset: u32 },
    Remote(Range),
}

impl<'a> Origin<'a> {
    #[inline]
    pub(super) fn of(source: Source, sends: &'a SendQueue) -> Self {
        match source {
            Source::None => Self::Inline([].as_slice().into()),
            Source::Remote(range) => Self::Remote(range),
            Source::Request { index, offset, len } => match sends.data(index) {
                Data::Inline(bytes) => {
                    Self::Inline(span::Source::from(bytes).slice(offset as usize, len as usize))
                }
                Data::Sges(sges) => Self::Buffers { sges, offset },
            },
        }
    }
}

impl Contents<'_> {
    pub(super) fn is_inline(&self) -> bool {
        matches!(self.from, Origin::Inline(_))
    }

    /// Calls `visit` for each range of registered memory, unchecked.
    #[inline]
    pub(super) fn for_each_range(
        &mut self,
        mut visit: impl FnMut(&Arc<Key>, Range) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let (mut buffers, mut remote) = match self.from {
            Origin::Inline(_) => return Ok(()),
            Origin::Buffers { sges, offset } => (sges.range(offset, self.len), None),
            Origin::Remote(range) => (Sges::default().range(0, 0), Some(range)),
        };
        while let Some(range) = remote.take().or_else(|| buffers.next().map(local_range)) {
            visit(Key::cached(self.cache, self.device, range.rkey.0)?, range)?;
        }
        Ok(())
    }

    /// Calls `append` with each piece in turn.
    #[inline]
    pub(super) fn gather(&mut self, mut append: impl FnMut(span::Source<'_>)) -> Result<(), Fault> {
        if let Origin::Inline(bytes) = self.from {
            if !bytes.is_empty() {
                append(bytes);
            }
        }
        let (accessor, need) = (self.accessor, self.need);
        self.for_each_range(|key, range| {
            key.open(accessor, range, need, |opened| {
                opened.read(|_, piece| {
                    append(piece);
                    Ok(())
                })
            })
        })
    }
}
