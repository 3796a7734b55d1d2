// SPDX-License-Identifier: GPL-2.0

//! Views of memory that others may read and write at any time.
//!
//! Rings, registered regions and shared page fragments change under the driver, so no Rust
//! reference may cover them. A span is a pointer and a length whose bytes only C code and atomic
//! operations touch.

use crate::sys;
use core::marker::PhantomData;
use core::sync::atomic::{compiler_fence, Ordering};
use kernel::sync::atomic::{Atomic, Release};
use kernel::sync::barrier::{self, smp_mb};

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

    /// The first twelve bytes as big-endian numbers, if there are that many.
    #[inline]
    pub fn first_twelve(self) -> Option<(u64, u32)> {
        #[repr(C, packed)]
        struct Unaligned<T>(T);

        // SAFETY: The bytes are readable by the type invariant, and any value of them is valid.
        (self.len >= 12).then(|| unsafe {
            let front = self.start.cast::<Unaligned<u64>>().read_volatile();
            let back = self.start.add(8).cast::<Unaligned<u32>>().read_volatile();
            (u64::from_be(front.0), u32::from_be(back.0))
        })
    }

    /// Continues the little-endian CRC-32 `seed` over these bytes, with no inversion.
    #[inline]
    pub fn crc32(self, seed: u32) -> u32 {
        // SAFETY: The range is readable by the type invariant.
        unsafe { sys::crc32_le(seed, self.start.cast(), self.len) }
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
/// `start` is valid for reads and writes of `len` bytes during `'a`.
pub struct Target<'a> {
    start: *mut u8,
    len: usize,
    _memory: PhantomData<&'a mut [u8]>,
}

impl<'a> Target<'a> {
    /// # Safety
    ///
    /// `start` must be valid for reads and writes of `len` bytes during `'a`, and no Rust
    /// reference to those bytes may be used meanwhile.
    #[inline]
    pub(crate) unsafe fn from_raw(start: *mut u8, len: usize) -> Self {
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
    pub fn slice(&mut self, offset: usize, len: usize) -> Target<'_> {
        let offset = offset.min(self.len);
        // SAFETY: The new range lies within the old one.
        unsafe { Target::from_raw(self.start.add(offset), len.min(self.len - offset)) }
    }

    /// The same bytes, to be read.
    #[inline]
    pub fn into_source(self) -> Source<'a> {
        // SAFETY: The range is readable by the type invariant.
        unsafe { Source::from_raw(self.start, self.len) }
    }

    /// Copies as many bytes as both spans hold, and returns that number.
    #[inline]
    pub fn copy_from(&mut self, source: Source<'_>) -> usize {
        let len = self.len.min(source.len);
        // SAFETY: Both ranges are valid by the type invariants. They overlap only where a user
        // arranged it in that user's own memory, which then holds unspecified bytes.
        unsafe { sys::memcpy(self.start.cast(), source.start.cast(), len) };
        // Else the compiler may serve a later copy of the copy from the source, which has changed.
        compiler_fence(Ordering::SeqCst);
        len
    }

    /// Stores `value` in the first byte, after all earlier stores.
    #[inline]
    pub fn release_byte(&mut self, value: u8) {
        if self.len > 0 {
            // SAFETY: The byte is valid for writes, and is accessed atomically.
            unsafe { Atomic::from_ptr(self.start.cast::<i8>()) }.store(value as i8, Release);
        }
    }

    /// The first eight bytes as an atomic word, if they are there and aligned.
    #[inline]
    pub fn word(&mut self) -> Option<&Atomic<u64>> {
        let word = self.start.cast::<u64>();
        let usable = self.len >= size_of::<u64>() && word.addr() % size_of::<u64>() == 0;
        // SAFETY: The word is aligned and valid, and `self` stays borrowed while it is in use.
        usable.then(|| unsafe { Atomic::from_ptr(word) })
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
