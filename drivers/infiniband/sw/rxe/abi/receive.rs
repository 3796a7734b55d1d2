// SPDX-License-Identifier: GPL-2.0

//! `struct rxe_recv_wqe`: an entry of a receive queue.

use super::field;
use super::sge::{self, Sge, Sges};
use roce::Fault;

offsets! { rxe_recv_wqe, of size offset::DATA:
    WR_ID = 0 => wr_id,
    NUM_SGE = 28 => dma.num_sge,
    /// The scatter list starts here, right after the structure.
    DATA = 40,
}

/// The size of an entry with `max_sge` scatter entries.
#[inline]
pub(crate) fn entry_len(max_sge: u32) -> usize {
    sge::list_len(max_sge).saturating_add(offset::DATA)
}

/// The `wr_id` of the request, which can be read even if the rest is malformed.
#[inline]
pub(crate) fn id(slot: &[u8]) -> u64 {
    field::u64(slot, offset::WR_ID)
}

/// The scatter list of the request. Fails if it has more than `max_sge` entries.
#[inline]
pub(crate) fn decode(slot: &[u8], max_sge: u32) -> Result<Sges<'_>, Fault> {
    let data = slot.get(offset::DATA..).unwrap_or_default();
    Sges::new(data, field::u32(slot, offset::NUM_SGE), max_sge)
}

/// Writes a kernel consumer's request, and returns how many bytes of `slot` it takes.
pub(crate) fn encode(
    id: u64,
    sges: impl IntoIterator<Item = Sge>,
    max_sge: u32,
    slot: &mut [u8],
) -> Result<usize, Fault> {
    let data = slot.get_mut(offset::DATA..).unwrap_or_default();
    let count = sge::encode(sges, max_sge, data)?;
    field::put_u64(slot, offset::WR_ID, id);
    field::put_u32(slot, offset::NUM_SGE, count);
    Ok(entry_len(count))
}
