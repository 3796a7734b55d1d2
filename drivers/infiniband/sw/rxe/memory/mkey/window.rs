// SPDX-License-Identifier: GPL-2.0

//! Memory windows of types 1 and 2B.

use super::{Extent, Mkey, MkeyState, NewKey, Pages, Pd, Role};
use crate::abi::send::Bind;
use kernel::prelude::*;
use kernel::sync::atomic::{Relaxed, Release};
use kernel::sync::Arc;
use rdma::memory::{Access, AccessFlags};
use rdma::verbs::mw::Kind;
use roce::{Fault, Reason};

/// Keeps a region from being deregistered or changed.
pub(super) struct Binding(Arc<Mkey>);

impl Drop for Binding {
    fn drop(&mut self) {
        self.0.windows.fetch_sub(1, Release);
    }
}

impl MkeyState {
    pub(super) fn unbind(&mut self) {
        self.extent = Extent::EMPTY;
        self.is_valid = false;
        self.qp = None;
        self.binding = None;
    }
}

/// The part of a region that a window is to cover.
struct Share {
    extent: Extent,
    rights: AccessFlags,
    /// It comes after `extent`, for the reason that [`MkeyState::binding`] gives.
    binding: Binding,
}

/// Checks that the region allows what `bind` asks for, and keeps it registered.
fn share(pd: &Pd, bind: &Bind) -> Result<Share, Fault> {
    let fault = |reason| Fault::new(reason, bind.region);
    let region = Mkey::find(&pd.keys, bind.region)?;
    let state = region.state.read();
    state.check_lkey(bind.region, pd.id)?;

    let mut rights = AccessFlags::from(bind.access);
    if !state.rights.contains(Access::MwBind) {
        return Err(fault(Reason::Forbidden));
    }
    let lets_peer_write = rights.contains_any(Access::RemoteWrite | Access::RemoteAtomic);
    if lets_peer_write && !state.rights.contains(Access::LocalWrite) {
        return Err(fault(Reason::Forbidden));
    }
    // Only a region that may be flushed to persistence can pass that right on.
    if !state.rights.contains(Access::FlushPersistent) {
        rights &= !Access::FlushPersistent;
    }

    let Some(start) = state.extent.locate(bind.address, bind.len) else {
        return Err(fault(Reason::OutOfRange));
    };
    let memory = match (region.role, &state.extent.memory) {
        (Role::Region, Pages::Pinned(umem)) => Pages::Pinned(umem.clone()),
        (Role::Region, Pages::Paged(space)) => Pages::Paged(space.clone()),
        _ => return Err(fault(Reason::KeyState)),
    };
    let is_zero_based = rights.contains(Access::ZeroBased);
    let extent = Extent {
        iova: if is_zero_based { 0 } else { bind.address },
        length: bind.len,
        start,
        memory,
    };
    region.windows.fetch_add(1, Relaxed);
    Ok(Share {
        extent,
        rights,
        binding: Binding(region.clone()),
    })
}

impl Mkey {
    pub(crate) fn new_window(pd: &Pd, kind: Kind) -> Result<NewKey> {
        Self::create(pd, Role::Window(kind), AccessFlags::empty(), Extent::EMPTY)
    }

    /// Binds a window for the QP `qpn` of `pd`. A length of zero unbinds a type 1 window.
    pub(crate) fn bind(pd: &Pd, qpn: u32, bind: &Bind) -> Result<(), Fault> {
        let misuse = Fault::new(Reason::KeyState, bind.window);
        let window = Self::find(&pd.keys, bind.window)?;
        let is_zero_based = AccessFlags::from(bind.access).contains(Access::ZeroBased);
        let owner = match window.role {
            Role::Window(Kind::Type1) if !is_zero_based => None,
            Role::Window(Kind::Type2) if bind.len > 0 => Some(qpn),
            _ => return Err(misuse),
        };
        // This comes first, since only one key's lock may be held at a time.
        let share = if bind.len > 0 {
            Some(share(pd, bind)?)
        } else {
            None
        };

        let mut state = window.state.write();
        state.check_rkey(bind.window, pd.id)?;
        if window.removed.load(Relaxed) {
            return Err(misuse);
        }
        // A type 2 window must be invalidated before it is bound again.
        if window.role == Role::Window(Kind::Type2) && state.is_valid {
            return Err(misuse);
        }
        state.unbind();
        state.rename(bind.rkey);
        if let Some(share) = share {
            state.extent = share.extent;
            state.rights = share.rights;
            state.binding = Some(share.binding);
            state.qp = owner;
            state.is_valid = true;
        }
        Ok(())
    }
}
