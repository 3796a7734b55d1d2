// SPDX-License-Identifier: GPL-2.0

//! Views of memory that others may read and write at any time.
//!
//! Rings, registered regions and shared page fragments change under the driver, so no Rust
//! reference may cover them. A span is a pointer and a length whose bytes only C code, volatile
//! reads and atomic operations touch. So a race on them is no data race to Rust: as in the rest of
//! the kernel, each byte that is read has one of the values that were written.
//!
//! # Examples
//!
//! To check what a span holds, first copy it. The original may change after the check.
//!
//! ```
//! use rdma::span::{Source, Target};
//!
//! /// The payload of an entry that starts with the payload's length, unless that is too long.
//! fn payload(entry: Source<'_>) -> Option<Source<'_>> {
//!     let mut header = [0; 2];
//!     Target::from(&mut header[..]).copy_from(entry);
//!     let len = usize::from(u16::from_be_bytes(header));
//!     let payload = entry.slice(header.len(), len);
//!     (payload.len() == len).then_some(payload)
//! }
//! ```

use crate::sys;
use core::marker::PhantomData;
use kernel::sync::atomic::{Atomic, Release};
use kernel::sync::barrier::{self, smp_mb};

/// Twelve bytes as big-endian numbers.
#[derive(Clone, Copy)]
pub struct TwelveBytes {
    /// Bytes 0 to 7.
    pub first_eight: u64,
    /// Bytes 8 to 11.
    pub last_four: u32,
}

/// Bytes that can be read.
///
/// # Invariants
///
/// `start` is valid for reads of `len` bytes during `'a`.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    start: *const u8,
    len: usize,
    _memory: PhantomData<&'a [u8]>,
}

impl<'a> Source<'a> {
    /// # Safety
    ///
    /// `start` must be valid for reads of `len` bytes during `'a`.
    #[inline]
    pub(crate) unsafe fn from_raw(start: *const u8, len: usize) -> Self {
        Self {
            start,
            len,
            _memory: PhantomData,
        }
    }

    /// The number of bytes.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no bytes.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Up to `len` bytes from `offset` on: fewer where the span ends first.
    #[inline]
    pub fn slice(self, offset: usize, len: usize) -> Self {
        let offset = offset.min(self.len);
        // SAFETY: The new range lies within the old one.
        unsafe { Self::from_raw(self.start.add(offset), len.min(self.len - offset)) }
    }

    /// The first twelve bytes, if there are that many. This is quicker than a copy.
    #[inline]
    pub fn first_twelve(self) -> Option<TwelveBytes> {
        #[repr(C, packed)]
        struct Unaligned<T>(T);

        if self.len < 12 {
            return None;
        }
        // SAFETY: The bytes are readable by the type invariant, and any value of them is valid.
        unsafe {
            let front = self.start.cast::<Unaligned<u64>>().read_volatile();
            let back = self.start.add(8).cast::<Unaligned<u32>>().read_volatile();
            Some(TwelveBytes {
                first_eight: u64::from_be(front.0),
                last_four: u32::from_be(back.0),
            })
        }
    }

    /// Continues the little-endian CRC-32 `seed` over these bytes, with no inversion.
    #[inline]
    pub fn crc32(self, seed: u32) -> u32 {
        // SAFETY: The range is readable by the type invariant.
        unsafe { crate::compat::crc32_le(seed, self.start.cast(), self.len) }
    }

    /// Writes these bytes back from the CPU's caches, for persistent memory.
    pub fn write_back(self) {
        // SAFETY: The range is mapped by the type invariant, and its contents do not change.
        unsafe { sys::rs_arch_wb_cache_pmem(self.start.cast_mut().cast(), self.len) };
    }
}

impl<'a> From<&'a [u8]> for Source<'a> {
    #[inline]
    fn from(bytes: &'a [u8]) -> Self {
        // SAFETY: A slice is readable for its lifetime.
        unsafe { Self::from_raw(bytes.as_ptr(), bytes.len()) }
    }
}

/// Bytes that can be written.
///
/// # Invariants
///
/// The bytes are valid for writes too, and no Rust reference to them is used during `'a`.
pub struct Target<'a>(Source<'a>);

impl<'a> Target<'a> {
    /// # Safety
    ///
    /// `start` must be valid for reads and writes of `len` bytes during `'a`, and no Rust
    /// reference to those bytes may be used meanwhile.
    #[inline]
    pub(crate) unsafe fn from_raw(start: *mut u8, len: usize) -> Self {
        // SAFETY: What is valid for reads and writes is valid for reads.
        Self(unsafe { Source::from_raw(start, len) })
    }

    /// The number of bytes.
    #[inline]
    pub fn len(&self) -> usize {
        self.0.len
    }

    /// Whether there are no bytes.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.len == 0
    }

    /// Up to `len` bytes from `offset` on: fewer where the span ends first.
    #[inline]
    pub fn slice(&mut self, offset: usize, len: usize) -> Target<'_> {
        // INVARIANT: The new range lies within the old one.
        Target(self.0.slice(offset, len))
    }

    /// The same bytes, to be read.
    #[inline]
    pub fn into_source(self) -> Source<'a> {
        self.0
    }

    /// Copies as many bytes as both spans hold, and returns that number.
    #[inline]
    pub fn copy_from(&mut self, source: Source<'_>) -> usize {
        let to = self.0.start.cast_mut();
        let from = source.start;
        let len = self.0.len.min(source.len);
        // The compiler cannot see into these helpers. If it could, it might serve a later read of
        // the copy from the source, which has changed by then.
        if to.addr().abs_diff(from.addr()) >= len {
            // SAFETY: Both ranges are valid by the type invariants, and they do not overlap.
            unsafe { sys::rs_memcpy(to.cast(), from.cast(), len) };
        } else {
            // SAFETY: Both ranges are valid by the type invariants.
            unsafe { sys::rs_memmove(to.cast(), from.cast(), len) };
        }
        len
    }

    /// Stores `value` in the first byte, after all earlier stores.
    #[inline]
    pub fn release_byte(&mut self, value: u8) {
        if !self.is_empty() {
            // SAFETY: The byte is valid for writes, and is accessed atomically.
            let byte = unsafe { Atomic::from_ptr(self.0.start.cast::<i8>().cast_mut()) };
            byte.store(value as i8, Release);
        }
    }

    /// The first eight bytes as an atomic word, if they are there and aligned.
    #[inline]
    pub fn word(&mut self) -> Option<&Atomic<u64>> {
        let word = self.0.start.cast::<u64>().cast_mut();
        if self.0.len < size_of::<u64>() || word.addr() % size_of::<u64>() != 0 {
            return None;
        }
        // SAFETY: The word is aligned and valid, and `self` stays borrowed while it is in use.
        Some(unsafe { Atomic::from_ptr(word) })
    }
}

impl<'a> From<&'a mut [u8]> for Target<'a> {
    #[inline]
    fn from(bytes: &'a mut [u8]) -> Self {
        // SAFETY: The slice is writable and stays exclusively borrowed for its lifetime.
        unsafe { Self::from_raw(bytes.as_mut_ptr(), bytes.len()) }
    }
}

/// Makes everything written through spans so far visible before anything that follows.
#[inline]
pub fn fence() {
    smp_mb(barrier::Full);
}
