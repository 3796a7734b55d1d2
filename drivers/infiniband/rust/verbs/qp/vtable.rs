// SPDX-License-Identifier: GPL-2.0

//! The C operations on queue pairs.

use super::{Attributes, Capacity, Details, Events, Init, Kind, Mask, Operations};
use crate::invariant;
use crate::sys::{self, ib_gid, ib_qp, ib_qp_attr, ib_qp_init_attr, ib_udata};
use crate::verbs::outstanding::{Connections, Outstanding, Queues};
use crate::verbs::work_queue::WorkQueue;
use crate::verbs::wr::{SendWr, Sge};
use crate::verbs::{ah::Address, cq::Cq, errno, pd::Pd, provider::Device, srq::Srq, zeroed};
use crate::verbs::{Object, Provider, Upcall, UserData, Vtable};
use core::ptr::NonNull;
use kernel::sync::{lock::mutex::MutexBackend, Arc};
use kernel::{prelude::*, static_lock_class};

/// The number of every GSI queue pair. The core uses it as an index.
const GSI_NUMBER: u32 = 1;

pub(in crate::verbs) struct Data<P: Provider> {
    pub(in crate::verbs) provider: Arc<P::Qp>,
    /// Only a kernel consumer's queue pair has them.
    queues: Option<Arc<Queues>>,
    kind: Kind,
    upcall: Upcall<ib_qp, MutexBackend>,
}

impl<P: Provider> Data<P> {
    /// Checks the sizes that the provider has given, and makes room for a kernel consumer's
    /// requests.
    fn reserve(&self, asked: &Capacity, given: &Capacity, dma_lkey: u32) -> Result {
        // The core divides by this number when it splits a READ or a WRITE.
        if given.max_send_sge < asked.max_send_sge {
            invariant::broken();
            return Err(EINVAL);
        }
        match &self.queues {
            Some(queues) => queues.reserve(given, dma_lkey),
            None => Ok(()),
        }
    }
}

pub(in crate::verbs) type Qp<P> = Object<ib_qp, Data<P>>;

#[allow(clippy::missing_safety_doc, reason = "`Vtable` has the contract")]
impl<P: Provider> Vtable<P> {
    unsafe extern "C" fn create_qp(
        qp: *mut ib_qp,
        init: *mut ib_qp_init_attr,
        user: *mut ib_udata,
    ) -> c_int {
        // SAFETY: The core lends `init`, and takes the true sizes back from it.
        let init = unsafe { &mut *init };
        // SAFETY: The core passes `user` only for a process.
        let user = unsafe { UserData::from_raw(user) };
        errno(|| {
            let kind = Kind::try_from(init.qp_type)?;
            if init.create_flags != 0 || !init.rwq_ind_tbl.is_null() {
                return Err(EOPNOTSUPP);
            }
            if init.send_cq.is_null() || init.recv_cq.is_null() {
                return Err(EINVAL);
            }
            // SAFETY: These are the arguments of this operation, and they have been checked.
            let data = unsafe { Self::create_qp_data(qp, kind, init, user) }?;
            let number = match kind {
                Kind::Gsi => GSI_NUMBER,
                Kind::Rc | Kind::Uc | Kind::Ud => data.provider.number(),
            };
            // SAFETY: The queue pair is new, and has `size_ib_qp` bytes. `destroy_qp` revokes the
            // upcall.
            unsafe {
                (*qp).qp_num = number;
                Qp::<P>::fill(qp, data).upcall.enable(qp);
            }
            Ok(())
        })
    }

    /// The part of `create_qp` that follows its checks: `qp` has a domain and completion queues.
    /// It puts the true sizes in `init`.
    unsafe fn create_qp_data(
        qp: *mut ib_qp,
        kind: Kind,
        init: &mut ib_qp_init_attr,
        user: Option<UserData<'_, P>>,
    ) -> Result<Data<P>> {
        // SAFETY: The core has set the new queue pair's device.
        let device = unsafe { Device::<P>::get((*qp).device) };
        // SAFETY: It has set the domain too, which every `Kind` has.
        let pd = unsafe { Pd::<P>::get((*qp).pd) };
        // SAFETY: A domain's key does not change while the domain is in use.
        let dma_lkey = unsafe { (*(*qp).pd).local_dma_lkey };
        // SAFETY: The consumer keeps the queues that it names for as long as the queue pair.
        let send_cq = unsafe { Cq::<P>::get(init.send_cq) };
        // SAFETY: As for `send_cq`.
        let receive_cq = unsafe { Cq::<P>::get(init.recv_cq) };
        // SAFETY: As for `send_cq`, if it names one.
        let srq = NonNull::new(init.srq).map(|srq| unsafe { Srq::<P>::get(srq.as_ptr()) });
        let signal_all = init.sq_sig_type == sys::IB_SIGNAL_ALL_WR;

        let queues = match user {
            Some(_) => None,
            None => Some(Queues::new(Connections {
                qp,
                send_cq: send_cq.handlers.entries.clone(),
                receive_cq: receive_cq.handlers.entries.clone(),
                srq: srq.map(|srq| srq.posted.clone()),
                fast_regions: device.fast_regions.clone(),
                signal_all,
            })?),
        };
        let upcall = Upcall::new(static_lock_class!())?;
        let created = P::Qp::create(Init {
            kind,
            pd,
            send_cq: &send_cq.provider,
            receive_cq: &receive_cq.provider,
            srq: srq.map(|srq| &srq.provider),
            capacity: init.cap,
            signal_all,
            // INVARIANT: This is the only one.
            outstanding: queues.clone().map(Outstanding),
            events: Events(upcall.clone()),
            user,
        })?;
        let data = Data::<P> {
            provider: created.qp,
            queues,
            kind,
            upcall,
        };
        if let Err(error) = data.reserve(&init.cap, &created.capacity, dma_lkey) {
            data.provider.destroy();
            return Err(error);
        }
        init.cap = Capacity {
            // The core has made room for these in the send queue, and reads the number again.
            max_rdma_ctxs: init.cap.max_rdma_ctxs,
            ..created.capacity
        };
        Ok(data)
    }

    unsafe extern "C" fn modify_qp(
        qp: *mut ib_qp,
        raw: *mut ib_qp_attr,
        mask: c_int,
        _: *mut ib_udata,
    ) -> c_int {
        // SAFETY: The queue pair is filled.
        let data = unsafe { Qp::<P>::get(qp) };
        // SAFETY: The attributes do not change during the call.
        let raw = unsafe { &*raw };
        let mask = mask as u32;
        errno(|| {
            if mask & !sys::RS_IB_QP_ATTR_STANDARD_BITS != 0 {
                return Err(EOPNOTSUPP);
            }
            let address = if mask & sys::IB_QP_AV != 0 {
                // SAFETY: When the mask names the vector, the core holds its source GID.
                Some(unsafe { Address::from_raw(&raw.ah_attr) }?)
            } else {
                None
            };
            let changes = Attributes::from_raw(raw, mask);
            P::Qp::modify(&data.provider, Mask(mask), &changes, address.as_ref())?;
            if changes.qp_state == Some(sys::IB_QPS_RESET) {
                if let Some(queues) = &data.queues {
                    queues.reset();
                }
            }
            Ok(())
        })
    }

    unsafe extern "C" fn query_qp(
        qp: *mut ib_qp,
        raw: *mut ib_qp_attr,
        mask: c_int,
        init: *mut ib_qp_init_attr,
    ) -> c_int {
        // SAFETY: The queue pair is filled.
        let data = unsafe { Qp::<P>::get(qp) };
        // SAFETY: The result is ours, and zeroes make it valid.
        let raw = unsafe { zeroed(raw) };
        // SAFETY: As for `raw`.
        let init = unsafe { zeroed(init) };
        // SAFETY: These fields do not change after creation.
        unsafe {
            init.qp_type = (*qp).qp_type;
            init.qp_context = (*qp).qp_context;
            init.send_cq = (*qp).send_cq;
            init.recv_cq = (*qp).recv_cq;
            init.srq = (*qp).srq;
            init.event_handler = (*qp).registered_event_handler;
        }
        errno(|| {
            let report = data.provider.query(Mask(mask as u32))?;
            report.write(raw, init);
            Ok(())
        })
    }

    unsafe extern "C" fn fill_res_qp_entry(message: *mut sys::sk_buff, qp: *mut ib_qp) -> c_int {
        // SAFETY: The core holds the queue pair's entry in its resource tracker.
        let data = unsafe { Qp::<P>::get(qp) };
        // SAFETY: The message is this operation's argument.
        errno(|| unsafe { Details::nest(message, |details| data.provider.describe(details)) })
    }

    unsafe extern "C" fn post_send(
        qp: *mut ib_qp,
        first: *const sys::ib_send_wr,
        refused: *mut *const sys::ib_send_wr,
    ) -> c_int {
        // SAFETY: The queue pair is filled.
        let data = unsafe { Qp::<P>::get(qp) };
        let mut next = first;
        let result = match &data.queues {
            // SAFETY: Only a kernel consumer's queue pair has queues here.
            Some(queues) => unsafe { Self::post_sends(data, queues, &mut next) },
            None if first.is_null() => data.provider.doorbell(),
            // Requests copied from user space must never be taken for a kernel consumer's.
            None => Err(EINVAL),
        };
        if next != first {
            data.provider.sends_posted();
        }
        if let Err(error) = result {
            // SAFETY: The core always passes a place for the refused request.
            unsafe { *refused = next };
            return error.to_errno();
        }
        0
    }

    /// Posts a kernel consumer's chain. `next` is left at the request that is refused, or is null.
    unsafe fn post_sends(
        data: &Data<P>,
        queues: &Queues,
        next: &mut *const sys::ib_send_wr,
    ) -> Result {
        while !next.is_null() {
            // SAFETY: The chain is valid during the call, and is for this queue pair.
            let wr = unsafe { SendWr::from_raw(*next, data.kind) }?;
            // SAFETY: The request is valid. Once it is posted, its completion may free it.
            let following = unsafe { (**next).next };
            queues.post_send(&wr, || data.provider.post_send(&wr))?;
            *next = following;
        }
        Ok(())
    }

    unsafe extern "C" fn post_recv(
        qp: *mut ib_qp,
        first: *const sys::ib_recv_wr,
        refused: *mut *const sys::ib_recv_wr,
    ) -> c_int {
        // SAFETY: The queue pair is filled.
        let data = unsafe { Qp::<P>::get(qp) };
        let queue = data.queues.as_deref().and_then(Queues::own_receives);
        let post = |buffers: &[Sge]| data.provider.post_receive(buffers);
        // SAFETY: Only a kernel consumer's queue pair has that queue.
        unsafe { WorkQueue::post_receives(queue, first, refused, post) }
    }

    unsafe extern "C" fn attach_mcast(qp: *mut ib_qp, gid: *mut ib_gid, _lid: u16) -> c_int {
        // SAFETY: The queue pair is filled, and every form of a GID is plain bytes.
        errno(|| unsafe { Qp::<P>::get(qp).provider.attach((*gid).raw.into()) })
    }

    unsafe extern "C" fn detach_mcast(qp: *mut ib_qp, gid: *mut ib_gid, _lid: u16) -> c_int {
        // SAFETY: The core detaches a queue pair before it destroys it, and a GID is plain bytes.
        errno(|| unsafe { Qp::<P>::get(qp).provider.detach((*gid).raw.into()) })
    }

    unsafe extern "C" fn destroy_qp(qp: *mut ib_qp, _: *mut ib_udata) -> c_int {
        // SAFETY: The queue pair is filled until it is taken below.
        let data = unsafe { Qp::<P>::get(qp) };
        data.provider.destroy();
        data.upcall.revoke();
        if let Some(queues) = &data.queues {
            queues.destroy();
        }
        // SAFETY: Only the event handler still used it, and that has been revoked.
        drop(unsafe { Qp::<P>::take(qp) });
        0
    }

    pub(in crate::verbs) fn install_qp(ops: &mut sys::ib_device_ops) {
        ops.size_ib_qp = Qp::<P>::SIZE;
        ops.create_qp = Some(Self::create_qp);
        ops.modify_qp = Some(Self::modify_qp);
        ops.query_qp = Some(Self::query_qp);
        ops.fill_res_qp_entry = P::Qp::HAS_DESCRIBE.then_some(Self::fill_res_qp_entry);
        ops.post_send = Some(Self::post_send);
        ops.post_recv = Some(Self::post_recv);
        ops.attach_mcast = P::Qp::HAS_ATTACH.then_some(Self::attach_mcast);
        ops.detach_mcast = P::Qp::HAS_DETACH.then_some(Self::detach_mcast);
        ops.destroy_qp = Some(Self::destroy_qp);
    }
}
