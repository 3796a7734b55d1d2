// SPDX-License-Identifier: GPL-2.0

//! One QP's access to memory: placing payloads, atomic operations, and changes to keys.

use super::mkey::RequiredAccess::{LocalRead, LocalWrite, Remote};
use super::mkey::{local_range, Accessor, Mapping, Mkey, RequiredAccess};
use super::pager::{Pager, Paging};
use super::{Gather, MkeyTable, Origin, Pd, PdId};
use crate::abi::send::Operand;
use crate::abi::sge::Sge;
use kernel::sync::atomic::{self, Full, Release};
use kernel::sync::Arc;
use rdma::span::{self, Target};
use rdma::verbs::Buffers;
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

pub(crate) struct QpMemory {
    owner: Owner,
    is_kernel: bool,
    /// The keys last used, which are mostly the next.
    local_key: Option<Arc<Mkey>>,
    remote_key: Option<Arc<Mkey>>,
}

/// Places the end of a WRITE so that whoever polls its last byte, or its last aligned word, sees
/// all that came before.
fn place_last(
    offset: usize,
    mut target: Target<'_>,
    fill: &impl Fn(usize, Target<'_>) -> Result<(), Fault>,
) -> Result<(), Fault> {
    let mut tail = [0; size_of::<u64>()];
    let word_at = (target.len().checked_sub(tail.len()))
        .filter(|&at| target.slice(at, usize::MAX).word().is_some());
    let tail_at = word_at.unwrap_or(target.len().minus(1));
    if tail_at > 0 {
        fill(offset, target.slice(0, tail_at))?;
    }
    let mut target = target.slice(tail_at, usize::MAX);
    let mut copy = Target::from(&mut tail[..]);
    fill(offset.plus(tail_at), copy.slice(0, target.len()))?;
    match target.word() {
        Some(word) => word.store(u64::from_ne_bytes(tail), Release),
        None => target.release_byte(tail[0]),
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
        self.remote_key(range.rkey, Access::WRITE)
            .is_ok_and(|(key, accessor)| key.is_relaxed(&accessor, range))
    }

    #[inline]
    pub(crate) fn gather<'a>(&'a mut self, origin: Origin<'a>) -> Gather<'a> {
        let (required, cache) = match origin {
            Origin::Remote(_) => (Remote(Access::READ), &mut self.remote_key),
            Origin::Local(_, lent, _) => (LocalRead(lent), &mut self.local_key),
            Origin::Inline(_) => (LocalRead(None), &mut self.local_key),
        };
        Gather {
            origin,
            accessor: self.owner.accessor(required),
            is_kernel: self.is_kernel,
            keys: &self.owner.pd.keys,
            cache,
        }
    }

    /// Lets `fill` write each piece of `sges`, whose keys are of `pd`, given its offset in them.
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

    #[inline]
    fn remote_key(&mut self, rkey: Rkey, access: Access) -> Result<(&Mkey, Accessor<'_>), Fault> {
        let key = Mkey::cached(&mut self.remote_key, &self.owner.pd.keys, rkey.0)?;
        Ok((key, self.owner.accessor(Remote(access))))
    }

    #[inline]
    pub(crate) fn check_remote(&mut self, range: Range, access: Access) -> Result<(), Fault> {
        let (key, accessor) = self.remote_key(range.rkey, access)?;
        key.check(&accessor, range).map(|_| ())
    }

    #[inline]
    fn open_remote<R>(
        &mut self,
        range: Range,
        access: Access,
        open: impl FnOnce(Mapping<'_>) -> Result<R, Fault>,
    ) -> Result<R, Fault> {
        let (key, accessor) = self.remote_key(range.rkey, access)?;
        key.open(&accessor, range, open)
    }

    /// Lets `fill` write each piece of `range` for the peer, given its offset.
    #[inline]
    pub(crate) fn write(
        &mut self,
        range: Range,
        ends_message: bool,
        fill: impl Fn(usize, Target<'_>) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        self.open_remote(range, Access::WRITE, |mapping| {
            mapping.write(|at, target| {
                match ends_message && at.plus(target.len()) == range.len as usize {
                    true => place_last(at, target, &fill),
                    false => fill(at, target),
                }
            })
        })
    }

    fn with_word(
        &mut self,
        range: Range,
        access: Access,
        change: impl Fn(&atomic::Atomic<u64>) -> u64,
    ) -> Result<u64, Fault> {
        // The address is aligned, but a zero-based window need not be.
        let (mut original, misaligned) = (0, Fault::new(Reason::OutOfRange, range.rkey.0));
        self.open_remote(range, access, |mapping| {
            mapping.write(|_, mut target| {
                original = change(target.word().ok_or(misaligned)?);
                Ok(())
            })
        })?;
        Ok(original)
    }

    pub(crate) fn atomic(&mut self, word: Range, atomic: Atomic) -> Result<u64, Fault> {
        self.with_word(word, Access::ATOMIC, |word| match atomic {
            Atomic::CompareSwap { compare, swap } => {
                (word.cmpxchg(compare, swap, Full)).unwrap_or_else(|found| found)
            }
            Atomic::FetchAdd(addend) => word.fetch_add(addend, Full),
        })
    }

    pub(crate) fn atomic_write(&mut self, word: Range, value: [u8; 8]) -> Result<(), Fault> {
        // Earlier requests were placed by earlier owners of the QP, whose stores its lock has
        // ordered before ours. The release passes that on to whoever reads the word.
        let store = |word: &atomic::Atomic<u64>| {
            word.store(u64::from_ne_bytes(value), Release);
            0
        };
        self.with_word(word, Access::WRITE, store).map(|_| ())
    }

    pub(crate) fn flush(&mut self, range: Range, flush: Flush) -> Result<(), Fault> {
        let (address, len) = match flush.whole_region {
            true => self.remote_key(range.rkey, flush.access())?.0.bounds(),
            false => (range.address, range.len.into()),
        };
        let part = |offset, len: u64| Range {
            address: address.wrapping_add(offset),
            rkey: range.rkey,
            len: len as u32,
        };
        let checked = part(0, if flush.whole_region { 0 } else { len });
        self.check_remote(checked, flush.access())?;
        if flush.persistent {
            if len > WRITE_BACK_STEP && self.owner.pager.is_none() {
                return Err(Fault::WOULD_BLOCK);
            }
            for offset in (0..len).step_by(WRITE_BACK_STEP as usize) {
                if offset > 0 {
                    rdma::work::cond_resched();
                }
                let part = part(offset, len.minus(offset).min(WRITE_BACK_STEP));
                self.open_remote(part, flush.access(), |mapping| {
                    mapping.read(|piece| piece.write_back())
                })?;
            }
        }
        span::fence();
        Ok(())
    }

    pub(crate) fn invalidate(&self, key: u32) -> Result<(), Fault> {
        Mkey::invalidate(&self.owner.pd, self.owner.qpn, key)
    }

    /// Carries out a request that sends nothing.
    pub(crate) fn execute(&self, operand: Operand) -> Result<(), Fault> {
        let Owner { pd, qpn, .. } = &self.owner;
        match operand {
            Operand::Invalidate(key) => self.invalidate(key),
            Operand::Register { key, access } => Mkey::register(pd, key, access.into()),
            Operand::Bind(bind) => Mkey::bind(pd, *qpn, &bind),
            _ => {
                invariant::broken();
                Err(Fault::new(Reason::Malformed, 0))
            }
        }
    }
}
