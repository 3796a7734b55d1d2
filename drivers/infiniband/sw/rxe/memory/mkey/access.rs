// SPDX-License-Identifier: GPL-2.0

//! Checked access to the memory behind a key.

use super::{Mkey, MkeyState, MkeyTable, Pages, PdId, Role, INDEX_SHIFT};
use crate::abi::sge::Sge;
use crate::memory::pager::{PageRange, Paging};
use kernel::sync::{rcu, Arc};
use rdma::memory::{Access, AccessFlags, AddressSpace, View};
use rdma::span::{Source, Target};
use rdma::{sync::AccessOnce, sync::ReadGuard, verbs::Buffers};
use roce::invariant::Exact;
use roce::{Fault, Range, Reason, Rkey};

/// The "rkey" of a local buffer's range is its local key.
#[inline]
pub(crate) fn local_range(sge: Sge) -> Range {
    Range {
        address: sge.address,
        rkey: Rkey(sge.lkey),
        len: sge.len,
    }
}

/// What an access does. A local one of a kernel consumer comes with its request's buffers.
#[derive(Clone, Copy)]
pub(crate) enum RequiredAccess<'a> {
    LocalRead(Option<Buffers<'a>>),
    LocalWrite(Option<Buffers<'a>>),
    Remote(roce::Access),
}

impl RequiredAccess<'_> {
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

/// A checked range of memory, which cannot be revoked while this exists.
pub(crate) struct Mapping<'a> {
    view: View<'a>,
    start: u64,
    range: Range,
}

impl Mapping<'_> {
    #[inline]
    fn piece<P>(&self, offset: usize, find: impl Fn(u64, usize) -> Option<P>) -> Result<P, Fault> {
        let rest = (self.range.len as usize).minus(offset);
        let piece = find(self.start.wrapping_add(offset as u64), rest);
        piece.ok_or(Fault::new(Reason::OutOfRange, self.range.rkey.0))
    }

    /// The longest contiguous piece at `offset` in the range.
    #[inline]
    pub(crate) fn source(&self, offset: usize) -> Result<Source<'_>, Fault> {
        self.piece(offset, |at, most| self.view.source(at, most))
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
            let piece = self.piece(done, |at, most| self.view.target(at, most))?;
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
        self.index == key >> INDEX_SHIFT && !self.removed.read_once()
    }

    /// The entry for `key`, by way of a cache of one.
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
        state.identify(key, is_remote, by.pd)?;
        let reason = if !state.valid {
            Reason::InvalidKey
        } else if state.qp.is_some_and(|owner| owner != by.qpn) {
            Reason::ForeignKey
        } else if !state.rights.contains_all(by.required.rights()) {
            Reason::Forbidden
        } else if !is_remote && matches!(self.role, Role::Window(_)) {
            Reason::KeyState
        } else if let Some(start) = state.extent.locate(range.address, range.len.into()) {
            return Ok(start);
        } else {
            Reason::OutOfRange
        };
        Err(Fault::new(reason, key))
    }

    /// Checks an access without making it, and says whether its memory is paged on demand.
    pub(crate) fn check(&self, by: &Accessor<'_>, range: Range) -> Result<bool, Fault> {
        let state = self.state.read();
        self.admit(&state, by, range)?;
        Ok(matches!(state.extent.memory, Pages::Paged(_)))
    }

    /// Whether an access is allowed, to pinned memory in which WRITEs may land in any order.
    pub(crate) fn is_relaxed(&self, by: &Accessor<'_>, range: Range) -> bool {
        let state = self.state.read();
        state.rights.contains(Access::RelaxedOrdering)
            && matches!(
                (&self.role, &state.extent.memory),
                (Role::Region, Pages::Pinned(_))
            )
            && self.admit(&state, by, range).is_ok()
    }

    /// The address of the first byte that the key covers, and their number.
    pub(crate) fn bounds(&self) -> (u64, u64) {
        let state = self.state.read();
        (state.extent.iova, state.extent.length)
    }

    /// Checks an access and lets `access` make it, with softirqs off.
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

    #[inline]
    fn open_locked<R>(
        &self,
        state: ReadGuard<'_, MkeyState>,
        by: &Accessor<'_>,
        range: Range,
        access: impl FnOnce(Mapping<'_>) -> Result<R, Fault>,
    ) -> Result<R, Fault> {
        use RequiredAccess::{LocalRead, LocalWrite};
        let (mut start, mut rcu) = (self.admit(&state, by, range)?, None);
        let view = match (&state.extent.memory, by.required) {
            (Pages::Pinned(umem), _) => Some(umem.view()),
            (Pages::Dma(_), LocalRead(Some(buffers)) | LocalWrite(Some(buffers))) => {
                start = 0;
                buffers.view(range.address, range.len, rcu.insert(rcu::read_lock()))
            }
            (Pages::Dma(Some(all)), _) => all.view(rcu.insert(rcu::read_lock())),
            (Pages::Fast(pages), _) => pages.view(rcu.insert(rcu::read_lock())),
            (Pages::Paged(_), _) if !by.paging.may_sleep() => return Err(Fault::WOULD_BLOCK),
            (Pages::Paged(space), _) => {
                let space = space.clone();
                drop(state);
                return self.open_paged((&space, start), by, range, access);
            }
            (Pages::None | Pages::Empty | Pages::Dma(None), _) => None,
        };
        let view = view.ok_or(Fault::new(Reason::OutOfRange, range.rkey.0))?;
        access(Mapping { view, start, range })
    }

    /// Pins without the lock, so that revoking the key never waits for a page.
    #[inline(never)]
    fn open_paged<R>(
        &self,
        (space, address): (&Arc<AddressSpace>, u64),
        by: &Accessor<'_>,
        range: Range,
        access: impl FnOnce(Mapping<'_>) -> Result<R, Fault>,
    ) -> Result<R, Fault> {
        let writing = Access::LocalWrite | Access::RemoteWrite | Access::RemoteAtomic;
        let wanted = PageRange {
            space: space.clone(),
            address,
            len: range.len as usize,
            is_write: by.required.rights().contains_any(writing),
        };
        let pages = by.paging.pin(wanted, range.rkey.0)?;
        let state = self.state.read();
        let is_same = matches!(&state.extent.memory, Pages::Paged(now) if Arc::ptr_eq(now, space));
        if self.admit(&state, by, range)? != address || !is_same {
            return Err(Fault::WOULD_BLOCK);
        }
        let (view, start) = (pages.view(), 0);
        access(Mapping { view, start, range })
    }
}
