// SPDX-License-Identifier: GPL-2.0

//! Memory windows.

use super::{errno, operations, pd, Object};
use crate::device::Provider;
use crate::sys;
use kernel::prelude::*;
use kernel::sync::Arc;

/// How a window is bound and what it is tied to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// Bound by a verb, and usable throughout its protection domain.
    Type1,
    /// Bound by a work request, and usable through that queue pair alone.
    Type2,
}

/// A provider's memory window. Both operations may sleep.
pub trait Operations<P: Provider>: Sized + Send + Sync {
    /// Makes an unbound window, and returns it with its key.
    fn create(pd: &Arc<P::Pd>, kind: Kind) -> Result<(Arc<Self>, u32)>;

    /// The consumer has freed the window.
    fn destroy(&self);
}

type Mw<P> = Object<sys::ib_mw, Arc<<P as Provider>::Mw>>;

operations! {
    fn create<P>(mw: *mut sys::ib_mw, _user: *mut sys::ib_udata) -> c_int {
        // SAFETY: The core has set the domain and the type.
        let (pd, kind) = unsafe { (pd::data::<P>((*mw).pd), (*mw).type_) };
        errno(|| {
            let (data, key) = P::Mw::create(pd, if kind == sys::IB_MW_TYPE_1 { Kind::Type1 } else { Kind::Type2 })?;
            // SAFETY: The core allocated the size that we asked for, and has told nobody yet.
            unsafe {
                (*mw).rkey = key;
                Mw::<P>::fill(mw, data);
            }
            Ok(())
        })
    }

    fn destroy<P>(mw: *mut sys::ib_mw) -> c_int {
        // SAFETY: This is the window's last use.
        unsafe { Mw::<P>::take(mw) }.destroy();
        0
    }
}

pub(super) fn install<P: Provider>(ops: &mut sys::ib_device_ops) {
    ops.size_ib_mw = Mw::<P>::SIZE;
    ops.alloc_mw = Some(create::<P>);
    ops.dealloc_mw = Some(destroy::<P>);
}
