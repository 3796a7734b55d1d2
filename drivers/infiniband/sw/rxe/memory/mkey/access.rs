// SPDX-License-Identifier: GPL-2.0

//! Checked access to the memory behind a key.

use super::{Mkey, MkeyState, MkeyTable, Pages, PdId, Role};
use crate::abi::sge::Sge;
use crate::memory::pager::{PageRange, Paging};
use kernel::sync::{rcu, Arc};
use rdma::memory::{key_index, Access, AccessFlags, Bounds, View};
use rdma::span::{Source, Target};
use rdma::{sync::AccessOnce, sync::ReadGuard, verbs::Buffers};
use roce::invariant::Exact;
use roce::{Fault, Range, Reason, Rkey};

/// A local buffer as a [`Range`], whose field `rkey` then holds an lkey.
#[inline]
pub(crate) fn local_range(sge: Sge) -> Range {
    Range {
        address: sge.address,
        rkey: Rkey(sge.lkey),
        len: sge.len,
    }
}

/// What an access does. A kernel consumer's local access comes with its request's buffers.
#[derive(Clone, Copy)]
pub(crate) enum RequiredAccess<'a> {
    LocalRead(Option<Buffers<'a>>),
    LocalWrite(Option<Buffers<'a>>),
    Remote(roce::Access),
}

impl RequiredAccess<'_> {
    /// The rights that a key must have for it.
    #[inline]
    fn rights(self) -> AccessFlags {
        match self {
            Self::LocalRead(_) => AccessFlags::empty(),
            Self::LocalWrite(_) => Access::LocalWrite.into(),
            Self::Remote(access) => access.0.into(),
        }
    }
}

/// On whose behalf memory is accessed, how, and from what kind of context.
#[derive(Clone, Copy)]
pub(crate) struct Accessor<'a> {
    pub(crate) pd: PdId,
    pub(crate) qpn: u32,
    pub(crate) required: RequiredAccess<'a>,
    pub(crate) paging: Paging<'a>,
}

/// Whether the pages behind a key are always there.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Residency {
    Pinned,
    /// An access may have to sleep.
    OnDemand,
}

/// A checked range of memory, which cannot be revoked while this exists.
pub(crate) struct Mapping<'a> {
    view: View<'a>,
    /// Where `range` starts in `view`.
    start: u64,
    range: Range,
}

impl Mapping<'_> {
    /// The place in the view of `offset` in the range.
    #[inline]
    fn position(&self, offset: usize) -> u64 {
        self.start.wrapping_add(offset as u64)
    }

    /// How many bytes the range has from `offset` on.
    #[inline]
    fn len_from(&self, offset: usize) -> usize {
        (self.range.len as usize).minus(offset)
    }

    #[inline]
    fn out_of_range(&self) -> Fault {
        Fault::new(Reason::OutOfRange, self.range.rkey.0)
    }

    /// The longest contiguous piece at `offset` in the range, to be read.
    #[inline]
    pub(crate) fn source(&self, offset: usize) -> Result<Source<'_>, Fault> {
        let piece = self
            .view
            .source(self.position(offset), self.len_from(offset));
        piece.ok_or(self.out_of_range())
    }

    /// The longest contiguous piece at `offset` in the range, to be written.
    #[inline]
    pub(crate) fn target(&self, offset: usize) -> Result<Target<'_>, Fault> {
        let piece = self
            .view
            .target(self.position(offset), self.len_from(offset));
        piece.ok_or(self.out_of_range())
    }

    /// Calls `read` with each contiguous piece.
    #[inline]
    pub(crate) fn read(&self, mut read: impl FnMut(Source<'_>)) -> Result<(), Fault> {
        let mut done = 0;
        while done < self.range.len as usize {
            let piece = self.source(done)?;
            done = done.plus(piece.len());
            read(piece);
        }
        Ok(())
    }

    /// Calls `write` with each contiguous piece and its offset in the range.
    #[inline]
    pub(crate) fn write(
        &self,
        mut write: impl FnMut(usize, Target<'_>) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let mut done = 0;
        while done < self.range.len as usize {
            let piece = self.target(done)?;
            let next = done.plus(piece.len());
            write(done, piece)?;
            done = next;
        }
        Ok(())
    }
}

impl Mkey {
    /// Whether this is the table's entry for `key`.
    #[inline]
    pub(crate) fn is_entry_for(&self, key: u32) -> bool {
        self.index == key_index(key) && !self.removed.read_once()
    }

    /// The entry for `key`. `cache` holds the last one found, which saves the lookup if it fits.
    #[inline]
    pub(crate) fn cached<'a>(
        cache: &'a mut Option<Arc<Self>>,
        table: &MkeyTable,
        key: u32,
    ) -> Result<&'a Arc<Self>, Fault> {
        if !cache.as_ref().is_some_and(|entry| entry.is_entry_for(key)) {
            *cache = Some(Self::find(table, key)?);
        }
        cache.as_ref().ok_or(Fault::new(Reason::UnknownKey, key))
    }

    /// Checks an access, and returns where in the key's memory it starts.
    #[inline]
    fn admit(&self, state: &MkeyState, by: &Accessor<'_>, range: Range) -> Result<u64, Fault> {
        let key = range.rkey.0;
        let is_remote = matches!(by.required, RequiredAccess::Remote(_));
        if is_remote {
            state.check_rkey(key, by.pd)?;
        } else {
            state.check_lkey(key, by.pd)?;
        }
        if !state.is_valid {
            return Err(Fault::new(Reason::InvalidKey, key));
        }
        if state.belongs_to_another_qp(by.qpn) {
            return Err(Fault::new(Reason::ForeignKey, key));
        }
        if !state.rights.contains_all(by.required.rights()) {
            return Err(Fault::new(Reason::Forbidden, key));
        }
        // A window is only for the peer.
        if !is_remote && matches!(self.role, Role::Window(_)) {
            return Err(Fault::new(Reason::KeyState, key));
        }
        let start = state.extent.locate(range.address, range.len.into());
        start.ok_or(Fault::new(Reason::OutOfRange, key))
    }

    /// Checks an access without making it.
    pub(crate) fn check(&self, by: &Accessor<'_>, range: Range) -> Result<Residency, Fault> {
        let state = self.state.read();
        self.admit(&state, by, range)?;
        match state.extent.memory {
            Pages::Paged(_) => Ok(Residency::OnDemand),
            _ => Ok(Residency::Pinned),
        }
    }

    /// Whether an access is allowed, to pinned memory in which WRITEs may land in any order.
    pub(crate) fn is_relaxed(&self, by: &Accessor<'_>, range: Range) -> bool {
        let state = self.state.read();
        self.role == Role::Region
            && matches!(state.extent.memory, Pages::Pinned(_))
            && state.rights.contains(Access::RelaxedOrdering)
            && self.admit(&state, by, range).is_ok()
    }

    /// The addresses that the key covers.
    pub(crate) fn bounds(&self) -> Bounds {
        let state = self.state.read();
        Bounds {
            iova: state.extent.iova,
            length: state.extent.length,
        }
    }

    /// Checks that `by` may use `range`, and then calls `access` with that memory, with softirqs off.
    #[inline]
    pub(crate) fn open<R>(
        &self,
        by: &Accessor<'_>,
        range: Range,
        access: impl FnOnce(Mapping<'_>) -> Result<R, Fault>,
    ) -> Result<R, Fault> {
        self.open_locked(self.state.read(), by, range, access)
    }

    /// Like [`Self::open`], for use while another key is open. It would block if the memory is
    /// paged on demand, or if the key is about to change.
    #[inline]
    pub(crate) fn open_nested<R>(
        &self,
        mut by: Accessor<'_>,
        range: Range,
        access: impl FnOnce(Mapping<'_>) -> Result<R, Fault>,
    ) -> Result<R, Fault> {
        by.paging = Paging::Refused;
        let state = self.state.read_nested().ok_or(Fault::WOULD_BLOCK)?;
        self.open_locked(state, &by, range, access)
    }

    /// The rest of [`Self::open`], once the key's lock is held.
    #[inline]
    fn open_locked<R>(
        &self,
        state: ReadGuard<'_, MkeyState>,
        by: &Accessor<'_>,
        range: Range,
        access: impl FnOnce(Mapping<'_>) -> Result<R, Fault>,
    ) -> Result<R, Fault> {
        use RequiredAccess::{LocalRead, LocalWrite};
        let mut start = self.admit(&state, by, range)?;
        // Only the view of a kernel consumer's memory needs RCU.
        let mut rcu = None;
        let view = match (&state.extent.memory, by.required) {
            (Pages::Pinned(umem), _) => Some(umem.view()),
            (Pages::Dma(_), LocalRead(Some(buffers)) | LocalWrite(Some(buffers))) => {
                // This view covers just the range.
                start = 0;
                buffers.view(range.address, range.len, rcu.insert(rcu::read_lock()))
            }
            (Pages::Dma(Some(all)), _) => all.view(rcu.insert(rcu::read_lock())),
            (Pages::Fast(pages), _) => pages.view(rcu.insert(rcu::read_lock())),
            (Pages::Paged(_), _) if !by.paging.may_sleep() => return Err(Fault::WOULD_BLOCK),
            (Pages::Paged(space), _) => {
                let wanted = PageRange {
                    space: space.clone(),
                    address: start,
                    len: range.len as usize,
                    permission: by.required.rights().permission(),
                };
                drop(state);
                return self.open_paged(&wanted, by, range, access);
            }
            (Pages::None | Pages::Empty | Pages::Dma(None), _) => None,
        };
        let view = view.ok_or(Fault::new(Reason::OutOfRange, range.rkey.0))?;
        access(Mapping { view, start, range })
    }

    /// Pins `wanted`, which is where `range` lay a moment ago, and then makes the access.
    ///
    /// The key's lock is not held while pinning, so that revoking the key never waits for a page.
    #[inline(never)]
    fn open_paged<R>(
        &self,
        wanted: &PageRange,
        by: &Accessor<'_>,
        range: Range,
        access: impl FnOnce(Mapping<'_>) -> Result<R, Fault>,
    ) -> Result<R, Fault> {
        let pages = by.paging.pin(wanted, range.rkey.0)?;

        // The key may have been revoked meanwhile, or have been given other memory.
        let state = self.state.read();
        let address = self.admit(&state, by, range)?;
        let is_unchanged = match &state.extent.memory {
            Pages::Paged(space) => Arc::ptr_eq(space, &wanted.space) && address == wanted.address,
            _ => false,
        };
        if !is_unchanged {
            return Err(Fault::WOULD_BLOCK);
        }
        access(Mapping {
            view: pages.view(),
            start: 0,
            range,
        })
    }
}
