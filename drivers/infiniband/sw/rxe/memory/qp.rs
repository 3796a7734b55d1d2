// SPDX-License-Identifier: GPL-2.0

//! One QP's access to memory: placing payloads, atomic operations, and changes to keys.

use super::mkey::RequiredAccess::{LocalRead, LocalWrite, Remote};
use super::mkey::{local_range, Accessor, Mapping, Mkey, RequiredAccess};
use super::pager::{Pager, Paging};
use super::{Gather, MkeyTable, Origin, Pd, PdId};
use crate::abi::send::Operand;
use crate::abi::sge::Sge;
use kernel::error::code::EINVAL;
use kernel::sync::atomic::{self, Full, Release};
use kernel::sync::Arc;
use rdma::memory::Bounds;
use rdma::span::{self, Target};
use rdma::verbs::{Buffers, Outstanding};
use roce::invariant::{self, Exact};
use roce::{Access, Atomic, Fault, Flush, Qpn, Range, Reason, Rkey};

/// How much of a FLUSH to persistence is written back with softirqs off.
const WRITE_BACK_STEP: u64 = 64 << 10;

/// What all accesses of one QP have in common.
struct Owner {
    pd: Pd,
    qpn: u32,
    /// Only while a fault worker takes a step, which may therefore sleep.
    pager: Option<Pager>,
}

impl Owner {
    #[inline]
    fn accessor<'a>(&'a self, required: RequiredAccess<'a>) -> Accessor<'a> {
        Accessor {
            pd: self.pd.id,
            qpn: self.qpn,
            required,
            paging: self
                .pager
                .as_ref()
                .map_or(Paging::Refused, Paging::Deferred),
        }
    }
}

/// A QP's way to registered memory.
pub(crate) struct QpMemory {
    owner: Owner,
    is_kernel: bool,
    /// The key of the last local access, which the next one mostly has too.
    local_key: Option<Arc<Mkey>>,
    /// The same for the peer's accesses.
    remote_key: Option<Arc<Mkey>>,
}

/// Places the last piece of a WRITE, which is at `offset` in what `fill` provides.
///
/// Programs poll on a message's end. So its last word, or its last byte if that word is not
/// aligned, is stored after all the rest, with release ordering.
fn place_last(
    offset: usize,
    mut target: Target<'_>,
    fill: &impl Fn(usize, Target<'_>) -> Result<(), Fault>,
) -> Result<(), Fault> {
    const WORD_LEN: usize = size_of::<u64>();

    let body_len = match target.len().checked_sub(WORD_LEN) {
        Some(word_at) if target.slice(word_at, WORD_LEN).word().is_some() => word_at,
        _ => target.len().minus(1),
    };
    if body_len > 0 {
        fill(offset, target.slice(0, body_len))?;
    }
    let mut tail = target.slice(body_len, WORD_LEN);
    let mut value = [0; WORD_LEN];
    let mut copy = Target::from(&mut value[..]);
    fill(offset.plus(body_len), copy.slice(0, tail.len()))?;
    match tail.word() {
        Some(word) => word.store(u64::from_ne_bytes(value), Release),
        None => tail.release_byte(value[0]),
    }
    Ok(())
}

impl QpMemory {
    pub(crate) fn new(pd: Pd, qpn: Qpn, is_kernel: bool) -> Self {
        Self {
            owner: Owner {
                pd,
                qpn: qpn.get(),
                pager: None,
            },
            is_kernel,
            local_key: None,
            remote_key: None,
        }
    }

    #[inline]
    pub(crate) fn pd(&self) -> PdId {
        self.owner.pd.id
    }

    pub(crate) fn keys(&self) -> &Arc<MkeyTable> {
        &self.owner.pd.keys
    }

    /// A fault worker lends its pager in this way for one step, and takes it back.
    pub(crate) fn swap_pager(&mut self, pager: &mut Option<Pager>) {
        core::mem::swap(&mut self.owner.pager, pager);
    }

    /// Whether the peer may write `range`, and its bytes may land in any order.
    pub(crate) fn is_relaxed(&mut self, range: Range) -> bool {
        let accessor = self.owner.accessor(Remote(Access::WRITE));
        match Mkey::cached(&mut self.remote_key, &self.owner.pd.keys, range.rkey.0) {
            Ok(key) => key.is_relaxed(&accessor, range),
            Err(_) => false,
        }
    }

    /// A reader of the payloads that start at `origin`.
    #[inline]
    pub(crate) fn gather<'a>(&'a mut self, origin: Origin<'a>) -> Gather<'a> {
        let required = match origin {
            Origin::Remote(_) => Remote(Access::READ),
            Origin::Local { buffers, .. } => LocalRead(buffers),
            Origin::Inline(_) => LocalRead(None),
        };
        let cache = match origin {
            Origin::Remote(_) => &mut self.remote_key,
            Origin::Local { .. } | Origin::Inline(_) => &mut self.local_key,
        };
        Gather {
            origin,
            accessor: self.owner.accessor(required),
            is_kernel: self.is_kernel,
            keys: &self.owner.pd.keys,
            cache,
        }
    }

    /// Calls `fill` with each contiguous piece of `sges`, and the piece's offset in them.
    ///
    /// Their keys must be of `pd`, which for a shared receive queue may not be the QP's own.
    #[inline]
    pub(crate) fn scatter(
        &mut self,
        pd: PdId,
        buffers: Option<Buffers<'_>>,
        sges: impl Iterator<Item = Sge>,
        fill: impl Fn(usize, Target<'_>) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let mut accessor = self.owner.accessor(LocalWrite(buffers));
        accessor.pd = pd;
        let mut done = 0usize;
        for sge in sges {
            let key = Mkey::cached(&mut self.local_key, &self.owner.pd.keys, sge.lkey)?;
            key.open(&accessor, local_range(sge), |mapping| {
                mapping.write(|at, target| fill(done.plus(at), target))
            })?;
            done = done.plus(sge.len as usize);
        }
        Ok(())
    }

    /// Checks an access of the peer without making it.
    #[inline]
    pub(crate) fn check_remote(&mut self, range: Range, access: Access) -> Result<(), Fault> {
        let key = Mkey::cached(&mut self.remote_key, &self.owner.pd.keys, range.rkey.0)?;
        key.check(&self.owner.accessor(Remote(access)), range)?;
        Ok(())
    }

    /// Checks an access of the peer, and lets `make` make it.
    #[inline]
    fn open_remote<R>(
        &mut self,
        range: Range,
        access: Access,
        make: impl FnOnce(Mapping<'_>) -> Result<R, Fault>,
    ) -> Result<R, Fault> {
        let key = Mkey::cached(&mut self.remote_key, &self.owner.pd.keys, range.rkey.0)?;
        key.open(&self.owner.accessor(Remote(access)), range, make)
    }

    /// Carries out the peer's WRITE: calls `fill` with each contiguous piece of `range`, and the
    /// piece's offset in it.
    #[inline]
    pub(crate) fn write(
        &mut self,
        range: Range,
        ends_message: bool,
        fill: impl Fn(usize, Target<'_>) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        self.open_remote(range, Access::WRITE, |mapping| {
            mapping.write(|offset, target| {
                let is_last_piece = offset.plus(target.len()) == range.len as usize;
                if ends_message && is_last_piece {
                    place_last(offset, target, &fill)
                } else {
                    fill(offset, target)
                }
            })
        })
    }

    /// Checks the peer's access to the eight bytes of `range`, and calls `change` with them.
    fn with_word<R>(
        &mut self,
        range: Range,
        access: Access,
        change: impl FnOnce(&atomic::Atomic<u64>) -> R,
    ) -> Result<R, Fault> {
        self.open_remote(range, access, |mapping| {
            let mut target = mapping.target(0)?;
            // The peer's address is aligned, but in a zero-based window the word may not be.
            let misaligned = Fault::new(Reason::OutOfRange, range.rkey.0);
            Ok(change(target.word().ok_or(misaligned)?))
        })
    }

    /// Carries out the peer's atomic operation, and returns the word's original value.
    pub(crate) fn atomic(&mut self, word: Range, atomic: Atomic) -> Result<u64, Fault> {
        self.with_word(word, Access::ATOMIC, |word| match atomic {
            Atomic::CompareSwap { compare, swap } => match word.cmpxchg(compare, swap, Full) {
                Ok(original) | Err(original) => original,
            },
            Atomic::FetchAdd(addend) => word.fetch_add(addend, Full),
        })
    }

    /// Carries out the peer's ATOMIC WRITE.
    pub(crate) fn atomic_write(&mut self, word: Range, value: [u8; 8]) -> Result<(), Fault> {
        // Earlier requests were placed by earlier owners of the QP, whose stores its lock has
        // ordered before ours. The release passes that on to whoever reads the word.
        self.with_word(word, Access::WRITE, |word| {
            word.store(u64::from_ne_bytes(value), Release);
        })
    }

    /// Carries out the peer's FLUSH.
    pub(crate) fn flush(&mut self, range: Range, flush: Flush) -> Result<(), Fault> {
        let bounds = if flush.whole_region {
            let key = Mkey::cached(&mut self.remote_key, &self.owner.pd.keys, range.rkey.0)?;
            let bounds = key.bounds();
            // A region may be too long for a `Range`, so only the key and its rights are checked.
            let start = Range {
                address: bounds.iova,
                rkey: range.rkey,
                len: 0,
            };
            self.check_remote(start, flush.access())?;
            bounds
        } else {
            self.check_remote(range, flush.access())?;
            Bounds {
                iova: range.address,
                length: range.len.into(),
            }
        };
        if flush.persistent {
            self.write_back(range.rkey, bounds, flush.access())?;
        }
        span::fence();
        Ok(())
    }

    /// Writes `bounds` back from the CPU's caches. More than one step of that needs a fault worker,
    /// which may let other tasks run in between.
    fn write_back(&mut self, rkey: Rkey, bounds: Bounds, access: Access) -> Result<(), Fault> {
        if bounds.length > WRITE_BACK_STEP && self.owner.pager.is_none() {
            return Err(Fault::WOULD_BLOCK);
        }
        for offset in (0..bounds.length).step_by(WRITE_BACK_STEP as usize) {
            if offset > 0 {
                rdma::work::cond_resched();
            }
            let part = Range {
                address: bounds.iova.wrapping_add(offset),
                rkey,
                len: bounds.length.minus(offset).min(WRITE_BACK_STEP) as u32,
            };
            self.open_remote(part, access, |mapping| {
                mapping.read(|piece| piece.write_back())
            })?;
        }
        Ok(())
    }

    /// Invalidates `key` for the peer's SEND. A kernel consumer's QP has `outstanding`.
    pub(crate) fn invalidate_for_peer(
        &self,
        key: u32,
        outstanding: Option<&Outstanding>,
    ) -> Result<(), Fault> {
        Mkey::invalidate(&self.owner.pd, self.owner.qpn, key, |pages| {
            outstanding.ok_or(EINVAL)?.invalidate_for_peer(key, pages)
        })
    }

    /// Carries out request `index`, which sends nothing. A kernel consumer's QP has `outstanding`.
    pub(crate) fn execute(
        &self,
        index: u32,
        operand: Operand,
        outstanding: Option<&Outstanding>,
    ) -> Result<(), Fault> {
        let Owner { pd, qpn, .. } = &self.owner;
        match operand {
            Operand::Invalidate(key) => Mkey::invalidate(pd, *qpn, key, |pages| {
                outstanding.ok_or(EINVAL)?.invalidate(index, pages)
            }),
            Operand::Register { key, access } => Mkey::register(pd, key, access.into()),
            Operand::Bind(bind) => Mkey::bind(pd, *qpn, &bind),
            _ => {
                invariant::broken();
                Err(Fault::new(Reason::Malformed, 0))
            }
        }
    }
}
