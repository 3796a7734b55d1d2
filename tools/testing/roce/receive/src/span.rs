// SPDX-License-Identifier: GPL-2.0

//! `rdma::span`, over slices.

use std::ops::Range;

/// Up to `len` of `size` bytes, from `offset` on.
fn within(size: usize, offset: usize, len: usize) -> Range<usize> {
    offset.min(size)..offset.saturating_add(len).min(size)
}

pub(crate) struct TwelveBytes {
    pub(crate) first_eight: u64,
    pub(crate) last_four: u32,
}

#[derive(Clone, Copy)]
pub(crate) struct Source<'a>(&'a [u8]);

impl Source<'_> {
    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn slice(self, offset: usize, len: usize) -> Self {
        Self(&self.0[within(self.len(), offset, len)])
    }

    pub(crate) fn first_twelve(self) -> Option<TwelveBytes> {
        let (front, rest) = self.0.split_first_chunk()?;
        let back = rest.first_chunk()?;
        Some(TwelveBytes {
            first_eight: u64::from_be_bytes(*front),
            last_four: u32::from_be_bytes(*back),
        })
    }

    pub(crate) fn crc32(self, seed: u32) -> u32 {
        roce::icrc::absorb(seed, self.0)
    }
}

impl<'a> From<&'a [u8]> for Source<'a> {
    fn from(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }
}

pub(crate) struct Target<'a>(&'a mut [u8]);

impl Target<'_> {
    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn slice(&mut self, offset: usize, len: usize) -> Target<'_> {
        let range = within(self.len(), offset, len);
        Target(&mut self.0[range])
    }

    pub(crate) fn copy_from(&mut self, source: Source<'_>) -> usize {
        let len = self.len().min(source.len());
        self.0[..len].copy_from_slice(&source.0[..len]);
        len
    }
}

impl<'a> From<&'a mut [u8]> for Target<'a> {
    fn from(bytes: &'a mut [u8]) -> Self {
        Self(bytes)
    }
}
