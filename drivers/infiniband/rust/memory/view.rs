// SPDX-License-Identifier: GPL-2.0

//! Borrowed access to the scattered pages of a region.

use crate::span::{Source, Target};
use crate::sys;
use core::ops::Range;

/// Whether memory may be changed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Permission {
    /// It may only be read.
    ReadOnly,
    /// It may be read and written.
    ReadWrite,
}

/// A range of bytes that lies in scattered pages.
///
/// # Invariants
///
/// With `pages`, which are kernel addresses of `1 << page_shift` bytes each, byte `i < len` is at
/// position `first + i` of those pages. Without, it is at kernel address `first + i`, if that is
/// in the direct map. The bytes stay accessible during `'a`, as `permission` says.
///
/// # Examples
///
/// A view hands out one contiguous piece at a time.
///
/// ```
/// use rdma::memory::View;
/// use rdma::span::Target;
///
/// /// Fills `copy` from the start of `view`, unless that is too short.
/// fn read_all(view: View<'_>, copy: &mut [u8]) -> Option<()> {
///     let mut done = 0;
///     while done < copy.len() {
///         let piece = view.source(done as u64, copy.len() - done)?;
///         done += Target::from(&mut copy[done..]).copy_from(piece);
///     }
///     Some(())
/// }
/// ```
#[derive(Clone, Copy)]
pub struct View<'a> {
    pages: Option<&'a [usize]>,
    page_shift: u32,
    first: usize,
    len: usize,
    permission: Permission,
}

/// Bytes that lie together at a kernel address.
struct Piece {
    address: usize,
    len: usize,
}

impl<'a> View<'a> {
    /// A view of `bytes`, which are counted from the start of the first of `pages`.
    ///
    /// # Safety
    ///
    /// The arguments must meet the type's invariants.
    #[inline]
    pub(crate) unsafe fn of_pages(
        pages: &'a [usize],
        page_shift: u32,
        bytes: Range<usize>,
        permission: Permission,
    ) -> Self {
        Self {
            pages: Some(pages),
            page_shift,
            first: bytes.start,
            len: bytes.len(),
            permission,
        }
    }

    /// A view of a range of kernel addresses.
    ///
    /// # Safety
    ///
    /// The RAM among those addresses must stay accessible during `'a`, as `permission` says.
    #[inline]
    pub(crate) unsafe fn of_addresses(addresses: Range<usize>, permission: Permission) -> Self {
        Self {
            pages: None,
            page_shift: 0,
            first: addresses.start,
            len: addresses.len(),
            permission,
        }
    }

    /// Between one and `max_len` contiguous bytes at `offset`, to be read.
    #[inline]
    pub fn source(&self, offset: u64, max_len: usize) -> Option<Source<'a>> {
        let piece = self.piece(offset as usize, max_len)?;
        // SAFETY: The bytes are readable by the type invariant.
        Some(unsafe { Source::from_raw(piece.address as *const u8, piece.len) })
    }

    /// Between one and `max_len` contiguous bytes at `offset`, if they may be written.
    #[inline]
    pub fn target(&self, offset: u64, max_len: usize) -> Option<Target<'a>> {
        if self.permission != Permission::ReadWrite {
            return None;
        }
        let piece = self.piece(offset as usize, max_len)?;
        // SAFETY: The bytes are writable by the type invariant, and are no Rust object.
        Some(unsafe { Target::from_raw(piece.address as *mut u8, piece.len) })
    }

    /// Between one and `max_len` contiguous bytes at `offset`.
    #[inline]
    fn piece(&self, offset: usize, max_len: usize) -> Option<Piece> {
        let max_len = max_len.min(self.len.checked_sub(offset)?);
        if max_len == 0 {
            return None;
        }
        let position = self.first + offset;
        match self.pages {
            Some(pages) => piece_of_pages(pages, self.page_shift, position, max_len),
            None => piece_of_ram(position, max_len),
        }
    }
}

/// Up to `max_len` bytes at `position` in `pages`. Pages that are adjacent make one piece.
#[inline]
fn piece_of_pages(
    pages: &[usize],
    page_shift: u32,
    position: usize,
    max_len: usize,
) -> Option<Piece> {
    let page_size = 1 << page_shift;
    let (page, later_pages) = pages.get(position >> page_shift..)?.split_first()?;
    let offset_in_page = position & (page_size - 1);
    let address = page + offset_in_page;
    let mut len = page_size - offset_in_page;
    for &next_page in later_pages {
        if len >= max_len || next_page != address.wrapping_add(len) {
            break;
        }
        len += page_size;
    }
    Some(Piece {
        address,
        len: len.min(max_len),
    })
}

/// The `len` bytes at `address`, if the first and the last of them are in the direct map.
#[inline]
fn piece_of_ram(address: usize, len: usize) -> Option<Piece> {
    // SAFETY: `virt_addr_valid()` only compares its argument.
    let is_ram = |address| unsafe { sys::rs_virt_addr_valid(address) };
    if is_ram(address) && is_ram(address + (len - 1)) {
        Some(Piece { address, len })
    } else {
        None
    }
}
