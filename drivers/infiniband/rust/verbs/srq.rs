// SPDX-License-Identifier: GPL-2.0

//! Shared receive queues.

use super::work_queue::{LockedQueue, Size, WorkQueue};
use super::{errno, pd::Pd, wr::Sge, Object, Provider, Upcall, UserData, Vtable};
use crate::sys::{self, ib_recv_wr, ib_srq, ib_srq_attr, ib_srq_init_attr, ib_udata};
use kernel::{prelude::*, static_lock_class, sync::Arc};

/// The size of a queue (`max_wr`, `max_sge`) and the level that raises an event (`srq_limit`).
pub type Attributes = ib_srq_attr;

/// The way to a queue's event handler. Not for use with interrupts off.
pub struct Events(Upcall<ib_srq>);

impl Events {
    /// Raises `IB_EVENT_SRQ_LIMIT_REACHED`.
    pub fn limit_reached(&self) {
        self.0.raise(sys::IB_EVENT_SRQ_LIMIT_REACHED);
    }

    /// Raises `IB_EVENT_SRQ_ERR`.
    pub fn failed(&self) {
        self.0.raise(sys::IB_EVENT_SRQ_ERR);
    }
}

/// A provider's shared receive queue. All but `post` may sleep.
#[vtable]
pub trait Operations<P: Provider>: Sized + Send + Sync {
    /// Makes a queue at least as large as `size`.
    fn create(
        pd: &Arc<P::Pd>,
        size: Attributes,
        events: Events,
        user: Option<UserData<'_, P>>,
    ) -> Result<Arc<Self>>;

    /// Changes the number of entries, the limit or both.
    fn modify(
        &self,
        entries: Option<u32>,
        limit: Option<u32>,
        user: Option<UserData<'_, P>>,
    ) -> Result;

    /// The true size, and the limit.
    fn query(&self) -> Attributes;

    /// Adds a kernel consumer's request. Calls come one at a time, with interrupts off.
    fn post(&self, buffers: &[Sge]) -> Result;

    /// The consumer has destroyed the queue.
    fn destroy(&self);
}

pub(super) struct Data<P: Provider> {
    pub(super) provider: Arc<P::Srq>,
    /// A kernel consumer's requests. A process's queue has no room for any.
    pub(super) posted: Arc<LockedQueue>,
    /// The key under which the requests name DMA addresses.
    dma_lkey: u32,
    upcall: Upcall<ib_srq>,
}

impl<P: Provider> Data<P> {
    /// Makes room for as many of a kernel consumer's requests as the provider takes. May sleep.
    fn reserve(&self) -> Result {
        let attributes = self.provider.query();
        let size = Size {
            max_wr: attributes.max_wr,
            max_sge: attributes.max_sge,
        };
        WorkQueue::reserve(&self.posted, size, self.dma_lkey)
    }
}

pub(super) type Srq<P> = Object<ib_srq, Data<P>>;

#[allow(clippy::missing_safety_doc, reason = "`Vtable` has the contract")]
impl<P: Provider> Vtable<P> {
    unsafe extern "C" fn create_srq(
        srq: *mut ib_srq,
        init: *mut ib_srq_init_attr,
        user: *mut ib_udata,
    ) -> c_int {
        // SAFETY: The core lends `init`, and takes the true size back from it.
        let init = unsafe { &mut *init };
        // SAFETY: The core passes `user` only for a process.
        let user = unsafe { UserData::from_raw(user) };
        // SAFETY: The core has set the new queue's domain.
        let pd = unsafe { Pd::<P>::get((*srq).pd) };
        // SAFETY: A domain's key does not change while the domain is in use.
        let dma_lkey = unsafe { (*(*srq).pd).local_dma_lkey };
        errno(|| {
            if init.srq_type != sys::IB_SRQT_BASIC {
                return Err(EOPNOTSUPP);
            }
            let is_kernel = user.is_none();
            let upcall = Upcall::new(static_lock_class!())?;
            let posted = WorkQueue::for_receives()?;
            let data = Data::<P> {
                provider: P::Srq::create(pd, init.attr, Events(upcall.clone()), user)?,
                posted,
                dma_lkey,
                upcall,
            };
            if is_kernel {
                if let Err(error) = data.reserve() {
                    data.provider.destroy();
                    return Err(error);
                }
            }
            init.attr = data.provider.query();
            // SAFETY: The queue is new, and has `size_ib_srq` bytes. `destroy_srq` revokes the
            // upcall.
            unsafe { Srq::<P>::fill(srq, data).upcall.enable(srq) };
            Ok(())
        })
    }

    unsafe extern "C" fn modify_srq(
        srq: *mut ib_srq,
        attributes: *mut ib_srq_attr,
        mask: sys::ib_srq_attr_mask,
        user: *mut ib_udata,
    ) -> c_int {
        // SAFETY: The queue is filled.
        let data = unsafe { Srq::<P>::get(srq) };
        // SAFETY: The attributes are plain numbers.
        let attributes = unsafe { *attributes };
        // SAFETY: The core passes `user` only for a process.
        let user = unsafe { UserData::from_raw(user) };
        errno(|| {
            if mask & !(sys::IB_SRQ_MAX_WR | sys::IB_SRQ_LIMIT) != 0 {
                return Err(EINVAL);
            }
            let entries = (mask & sys::IB_SRQ_MAX_WR != 0).then_some(attributes.max_wr);
            let limit = (mask & sys::IB_SRQ_LIMIT != 0).then_some(attributes.srq_limit);
            let is_kernel = user.is_none();
            data.provider.modify(entries, limit, user)?;
            if is_kernel && entries.is_some() {
                data.reserve()?;
            }
            Ok(())
        })
    }

    unsafe extern "C" fn query_srq(srq: *mut ib_srq, attributes: *mut ib_srq_attr) -> c_int {
        // SAFETY: The queue is filled, and the result has no padding to leak.
        unsafe { attributes.write(Srq::<P>::get(srq).provider.query()) };
        0
    }

    unsafe extern "C" fn post_srq_recv(
        srq: *mut ib_srq,
        first: *const ib_recv_wr,
        refused: *mut *const ib_recv_wr,
    ) -> c_int {
        // SAFETY: The queue is filled.
        let data = unsafe { Srq::<P>::get(srq) };
        let post = |buffers: &[Sge]| data.provider.post(buffers);
        // SAFETY: `uverbs_cmd_mask` lacks this verb, so the chain is a kernel consumer's.
        unsafe { WorkQueue::post_receives(Some(&data.posted), first, refused, post) }
    }

    unsafe extern "C" fn destroy_srq(srq: *mut ib_srq, _: *mut ib_udata) -> c_int {
        // SAFETY: Only the event handler still uses the queue, and not after `revoke`.
        unsafe {
            Srq::<P>::get(srq).upcall.revoke();
            Srq::<P>::take(srq).provider.destroy();
        }
        0
    }

    pub(super) fn install_srq(ops: &mut sys::ib_device_ops) {
        ops.size_ib_srq = Srq::<P>::SIZE;
        ops.create_srq = Some(Self::create_srq);
        ops.modify_srq = Some(Self::modify_srq);
        ops.query_srq = Some(Self::query_srq);
        ops.post_srq_recv = Some(Self::post_srq_recv);
        ops.destroy_srq = Some(Self::destroy_srq);
    }
}
