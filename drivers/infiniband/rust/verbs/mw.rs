// SPDX-License-Identifier: GPL-2.0

//! Memory windows.

use super::{errno, pd::Pd, Object, Provider, Vtable};
use crate::macros::c_enum;
use crate::sys::{self, ib_mw, ib_udata};
use kernel::{prelude::*, sync::Arc};

c_enum! {
    /// A window of type 1 serves its whole domain, one of type 2 only the QP that bound it.
    Kind {
        Type1 = IB_MW_TYPE_1,
        Type2 = IB_MW_TYPE_2,
    }
}

/// A new memory window.
pub struct Created<T> {
    /// The provider's window.
    pub mw: Arc<T>,
    /// Its first key.
    pub rkey: u32,
}

/// A provider's memory window. Both operations may sleep.
#[vtable]
pub trait Operations<P: Provider>: Sized + Send + Sync {
    /// Makes an unbound window.
    fn create(pd: &Arc<P::Pd>, kind: Kind) -> Result<Created<Self>>;

    /// The consumer has freed the window.
    fn destroy(&self);
}

type Mw<P> = Object<ib_mw, Arc<<P as Provider>::Mw>>;

#[allow(clippy::missing_safety_doc, reason = "`Vtable` has the contract")]
impl<P: Provider> Vtable<P> {
    unsafe extern "C" fn alloc_mw(mw: *mut ib_mw, _: *mut ib_udata) -> c_int {
        // SAFETY: The core has set the new window's domain.
        let pd = unsafe { Pd::<P>::get((*mw).pd) };
        // SAFETY: It has set the type too.
        let kind = unsafe { (*mw).type_ };
        errno(|| {
            let created = P::Mw::create(pd, kind.try_into()?)?;
            // SAFETY: The window is new, and has `size_ib_mw` bytes. The core leaves the key to us.
            unsafe {
                (*mw).rkey = created.rkey;
                Mw::<P>::fill(mw, created.mw);
            }
            Ok(())
        })
    }

    unsafe extern "C" fn dealloc_mw(mw: *mut ib_mw) -> c_int {
        // SAFETY: The core frees the window next.
        unsafe { Mw::<P>::take(mw) }.destroy();
        0
    }

    pub(super) fn install_mw(ops: &mut sys::ib_device_ops) {
        ops.size_ib_mw = Mw::<P>::SIZE;
        ops.alloc_mw = Some(Self::alloc_mw);
        ops.dealloc_mw = Some(Self::dealloc_mw);
    }
}
