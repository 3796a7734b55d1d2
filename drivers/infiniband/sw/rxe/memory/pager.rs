// SPDX-License-Identifier: GPL-2.0

//! Page faults in regions that are paged on demand.
//!
//! A step never waits for a fault, since its QP could then answer nobody. It notes what is missing,
//! and would block. The fault worker lets go of the QP, waits for those pages, and steps again.

use kernel::sync::{Arc, SetOnce};
use rdma::memory::{AddressSpace, Permission, PinError, PinnedPages};
use roce::{Fault, Reason};

/// Bytes of a process that are to be read or written.
#[derive(Clone)]
pub(crate) struct PageRange {
    pub(super) space: Arc<AddressSpace>,
    pub(super) address: u64,
    pub(super) len: usize,
    pub(super) permission: Permission,
}

impl PageRange {
    /// Waits for the pages, and pins them.
    fn fault_in(&self) -> Result<PinnedPages, PinError> {
        self.space.pin(self.address, self.len, self.permission)
    }

    /// Whether this begins within `other`, and is the same kind of access.
    fn starts_in(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.space, &other.space)
            && self.permission == other.permission
            && self.address.wrapping_sub(other.address) < other.len as u64
    }
}

/// What an access does about memory that is paged on demand.
#[derive(Clone, Copy)]
pub(crate) enum Paging<'a> {
    /// Its caller cannot sleep, so it would block.
    Refused,
    /// It leaves faults to a fault worker.
    Deferred(&'a Pager),
    /// It waits for faults, as its caller owns no QP.
    Awaited,
}

impl Paging<'_> {
    pub(super) fn may_sleep(self) -> bool {
        !matches!(self, Self::Refused)
    }

    /// Pins `range` for an access through `key`.
    pub(super) fn pin(self, range: &PageRange, key: u32) -> Result<PinnedPages, Fault> {
        match self {
            Self::Refused => Err(Fault::WOULD_BLOCK),
            Self::Deferred(pager) => pager.pin(range, key),
            Self::Awaited => range.fault_in().map_err(|error| match error {
                PinError::Again => Fault::WOULD_BLOCK,
                PinError::Unmapped { .. } => Fault::new(Reason::Unmapped, key),
            }),
        }
    }
}

/// What a fault worker and its step tell each other. Dropping it may sleep.
#[derive(Default)]
pub(crate) struct Pager {
    /// The first range that the step found missing.
    missing: SetOnce<PageRange>,
    /// Where the wait before the step failed.
    unmapped: Option<PageRange>,
}

impl Pager {
    fn pin(&self, range: &PageRange, key: u32) -> Result<PinnedPages, Fault> {
        let space = &range.space;
        if let Some(pages) = space.pin_present(range.address, range.len, range.permission) {
            return Ok(pages);
        }
        if self
            .unmapped
            .as_ref()
            .is_some_and(|bad| bad.starts_in(range))
        {
            return Err(Fault::new(Reason::Unmapped, key));
        }
        self.missing.populate(range.clone());
        Err(Fault::WOULD_BLOCK)
    }

    /// Whether the step has found pages missing.
    pub(crate) fn has_missed(&self) -> bool {
        self.missing.as_ref().is_some()
    }

    /// Waits for the missing pages, and prepares for the next step.
    ///
    /// Hold the result during that step, so that reclaim cannot undo the wait.
    pub(crate) fn page_in(&mut self) -> Result<PinnedPages, PinError> {
        let last = core::mem::take(self);
        let missing = last.missing.as_ref().ok_or(PinError::Again)?;
        let result = missing.fault_in();
        if let Err(PinError::Unmapped { address }) = result {
            self.unmapped = Some(PageRange {
                address,
                ..missing.clone()
            });
        }
        result
    }
}
