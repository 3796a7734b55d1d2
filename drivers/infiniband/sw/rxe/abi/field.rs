// SPDX-License-Identifier: GPL-2.0

//! Reads and writes the fields of a ring's slot, by offset and in the CPU's byte order.
//!
//! A field that does not lie wholly within the slot reads as zero, and ignores writes.

#[inline]
pub(super) fn bytes<const N: usize>(slot: &[u8], offset: usize) -> [u8; N] {
    let field = slot.get(offset..).and_then(<[u8]>::first_chunk);
    field.copied().unwrap_or([0; N])
}

#[inline]
pub(super) fn u32(slot: &[u8], offset: usize) -> u32 {
    u32::from_ne_bytes(bytes(slot, offset))
}

#[inline]
pub(super) fn u64(slot: &[u8], offset: usize) -> u64 {
    u64::from_ne_bytes(bytes(slot, offset))
}

#[inline]
pub(super) fn put<const N: usize>(slot: &mut [u8], offset: usize, value: [u8; N]) {
    if let Some(field) = slot.get_mut(offset..).and_then(<[u8]>::first_chunk_mut) {
        *field = value;
    }
}

#[inline]
pub(super) fn put_u32(slot: &mut [u8], offset: usize, value: u32) {
    put(slot, offset, value.to_ne_bytes());
}

#[inline]
pub(super) fn put_u64(slot: &mut [u8], offset: usize, value: u64) {
    put(slot, offset, value.to_ne_bytes());
}
