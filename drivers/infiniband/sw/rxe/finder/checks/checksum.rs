// SPDX-License-Identifier: GPL-2.0

//! Checksums of a request's buffers, which show that they have changed.

use crate::abi::sge::Sges;
use crate::memory::{Origin, QpMemory, Residency};
use roce::invariant::Exact;

pub(super) const SAMPLE_BYTES: u32 = 4096;
const SAMPLES: u32 = 64;
/// A longer message is checked by samples, which include both its ends.
pub(super) const CHECKED_BYTES: u32 = SAMPLES * SAMPLE_BYTES;

/// The checksum of the bytes in `sges`, if there are any and none is paged on demand.
pub(super) fn checksum(memory: &mut QpMemory, sges: Sges<'_>) -> Option<u32> {
    let total = sges.total();
    let mut bytes = memory.gather(Origin::Local {
        sges,
        buffers: None,
        offset: 0,
    });
    let residency = bytes.check(total).ok()?;
    if total == 0 || residency == Residency::OnDemand {
        return None;
    }
    let mut crc = u32::MAX;
    let mut add = |offset, len| bytes.read(offset, len, |piece| crc = piece.crc32(crc)).ok();
    if total <= CHECKED_BYTES {
        add(0, total)?;
    } else {
        let last = total.minus(SAMPLE_BYTES);
        for offset in (0..last).step_by((total / SAMPLES) as usize) {
            add(offset, SAMPLE_BYTES)?;
        }
        add(last, SAMPLE_BYTES)?;
    }
    Some(crc)
}
