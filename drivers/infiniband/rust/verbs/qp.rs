// SPDX-License-Identifier: GPL-2.0

//! Queue pairs.

mod attributes;
mod details;

pub use attributes::{Attributes, Capacity, Mask, MaskError, Report};
pub use details::Details;

use super::outstanding::{Outstanding, Queues, WorkQueue};
use super::wr::{Operation, SendFlag, SendWr, Sge};
use super::{ah::Address, cq::Cq, errno, pd::Pd, srq::Srq, upcall::raise, zeroed};
use super::{Object, Provider, Upcall, UserData, Vtable};
use crate::macros::c_enum;
use crate::sys::{self, ib_gid, ib_qp, ib_qp_attr, ib_qp_init_attr, ib_udata};
use core::net::Ipv6Addr;
use kernel::sync::{lock::mutex::MutexBackend, Arc};
use kernel::{error::VTABLE_DEFAULT_ERROR, prelude::*, static_lock_class};

c_enum! {
    /// The transport service.
    Kind {
        Rc = IB_QPT_RC,
        Uc = IB_QPT_UC,
        Ud = IB_QPT_UD,
        Gsi = IB_QPT_GSI,
    }
}

impl Kind {
    /// Whether each request names its own destination.
    pub fn is_datagram(self) -> bool {
        matches!(self, Self::Ud | Self::Gsi)
    }
}

c_enum! {
    /// An asynchronous event of a queue pair.
    Event {
        Established = IB_EVENT_COMM_EST,
        Drained = IB_EVENT_SQ_DRAINED,
        PathMigrated = IB_EVENT_PATH_MIG,
        PathMigrationFailed = IB_EVENT_PATH_MIG_ERR,
        Fatal = IB_EVENT_QP_FATAL,
        InvalidRequest = IB_EVENT_QP_REQ_ERR,
        AccessViolation = IB_EVENT_QP_ACCESS_ERR,
        LastRequestReached = IB_EVENT_QP_LAST_WQE_REACHED,
    }
}

/// The way to a queue pair's event handler.
pub struct Events(Upcall<ib_qp, MutexBackend>);

impl Events {
    /// Tells the consumer of `event`.
    ///
    /// `struct ib_qp_init_attr` promises the handler a workqueue's context, so it may sleep and use
    /// verbs. Call this from a work item that holds nothing that a verb waits for.
    pub fn raise(&self, event: Event) {
        raise!(self.0, qp.qp_context, event as u32);
    }
}

/// What a new queue pair is made of.
pub struct Init<'a, P: Provider> {
    /// The transport service.
    pub kind: Kind,
    /// The protection domain.
    pub pd: &'a Arc<P::Pd>,
    /// Where sends complete.
    pub send_cq: &'a Arc<P::Cq>,
    /// Where receives complete.
    pub receive_cq: &'a Arc<P::Cq>,
    /// The shared receive queue, if it has none of its own.
    pub srq: Option<&'a Arc<P::Srq>>,
    /// The least sizes of its queues.
    pub capacity: Capacity,
    /// Whether every send completes with an entry.
    pub signal_all: bool,
    /// What it will have posted, if a kernel consumer asks.
    pub outstanding: Option<Outstanding>,
    /// Its event handler.
    pub events: Events,
    /// The command, if a process asks.
    pub user: Option<UserData<'a, P>>,
}

/// A provider's queue pair. Operations may sleep unless they say otherwise.
#[vtable]
pub trait Operations<P: Provider>: Sized + Send + Sync {
    /// Makes a queue pair, and returns it with its number and true sizes.
    fn create(init: Init<'_, P>) -> Result<(Arc<Self>, u32, Capacity)>;

    /// Changes the attributes in `mask`, of which the address vector comes apart.
    fn modify(
        self: &Arc<Self>,
        mask: Mask,
        changes: &Attributes,
        address: Option<&Address>,
    ) -> Result;

    /// Reads the attributes, of which the caller needs those in `mask`. `rdma resource` names none.
    fn query(self: &Arc<Self>, mask: Mask) -> Result<Report>;

    /// Describes the queue pair for `rdma resource`.
    fn describe(self: &Arc<Self>, _details: &mut Details<'_>) -> Result {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// Counts in `set` from now on, or in the port's counters again.
    fn bind_counters(self: &Arc<Self>, set: Option<Arc<P::Counters>>);

    /// Serves a process's `POST_SEND` with no requests, which are in a queue that it has mapped.
    /// A provider whose library needs no system call leaves this out.
    fn doorbell(self: &Arc<Self>) -> Result {
        Err(EINVAL)
    }

    /// Adds a kernel consumer's send request, which is outstanding once this has succeeded. Calls
    /// for one queue come one at a time, with interrupts off.
    fn post_send(&self, request: &SendWr<'_, P>) -> Result;

    /// Follows each chain of [`Self::post_send`]. For any context.
    fn sends_posted(self: &Arc<Self>);

    /// Like [`Self::post_send`], for the queue pair's own receive queue.
    fn post_receive(self: &Arc<Self>, buffers: &[Sge]) -> Result;

    /// Joins a multicast group.
    fn attach(self: &Arc<Self>, _gid: Ipv6Addr) -> Result {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// Leaves a multicast group.
    fn detach(self: &Arc<Self>, _gid: Ipv6Addr) -> Result {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// The consumer has destroyed the queue pair.
    fn destroy(self: &Arc<Self>);
}

pub(super) struct Data<P: Provider> {
    pub(super) provider: Arc<P::Qp>,
    /// Only a kernel consumer's queue pair has them.
    queues: Option<Arc<Queues>>,
    signal_all: bool,
    upcall: Upcall<ib_qp, MutexBackend>,
}

pub(super) type Qp<P> = Object<ib_qp, Data<P>>;

#[allow(clippy::missing_safety_doc, reason = "`Vtable` has the contract")]
impl<P: Provider> Vtable<P> {
    unsafe extern "C" fn create_qp(
        qp: *mut ib_qp,
        raw: *mut ib_qp_init_attr,
        user: *mut ib_udata,
    ) -> c_int {
        // SAFETY: The core lends `raw` for the true sizes, and passes `user` only for a process.
        let (raw, user) = unsafe { (&mut *raw, UserData::from_raw(user)) };
        errno(|| {
            let kind = Kind::try_from(raw.qp_type)?;
            if raw.create_flags != 0 || !raw.rwq_ind_tbl.is_null() {
                return Err(EOPNOTSUPP);
            }
            if raw.send_cq.is_null() || raw.recv_cq.is_null() {
                return Err(EINVAL);
            }
            // SAFETY: These kinds have a domain, whose key is set once.
            let (pd, dma_lkey) = unsafe { (Pd::<P>::get((*qp).pd), (*(*qp).pd).local_dma_lkey) };
            // SAFETY: The consumer keeps the queues that it names for as long as the queue pair.
            let (cqs, srq) = unsafe {
                let srq = (!raw.srq.is_null()).then(|| Srq::<P>::get(raw.srq));
                ([raw.send_cq, raw.recv_cq].map(|cq| Cq::<P>::get(cq)), srq)
            };
            let signal_all = raw.sq_sig_type == sys::IB_SIGNAL_ALL_WR;
            let completions = cqs.map(|(_, handlers)| handlers.completions.clone());
            let new = || Queues::new(qp, completions, srq.map(|srq| srq.1.clone()));
            let queues = user.is_none().then(new).transpose()?;
            let upcall = Upcall::new(static_lock_class!())?;
            let (provider, number, capacity) = P::Qp::create(Init {
                kind,
                pd,
                send_cq: &cqs[0].0,
                receive_cq: &cqs[1].0,
                srq: srq.map(|srq| &srq.0),
                capacity: raw.cap,
                signal_all,
                // INVARIANT: This is the only one.
                outstanding: queues.clone().map(Outstanding),
                events: Events(upcall.clone()),
                user,
            })?;
            let reserved = queues.as_ref().map(|it| it.reserve(&capacity, dma_lkey));
            reserved.transpose().inspect_err(|_| provider.destroy())?;
            raw.cap = Capacity {
                // The core has made room for these in the send queue, and reads the number again.
                max_rdma_ctxs: raw.cap.max_rdma_ctxs,
                ..capacity
            };
            let data = Data {
                provider,
                queues,
                signal_all,
                upcall,
            };
            // SAFETY: The queue pair is new, and has `size_ib_qp` bytes. `destroy_qp` revokes.
            unsafe {
                (*qp).qp_num = number;
                Qp::<P>::fill(qp, data).upcall.enable(qp);
            }
            Ok(())
        })
    }

    unsafe extern "C" fn modify_qp(
        qp: *mut ib_qp,
        raw: *mut ib_qp_attr,
        mask: c_int,
        _: *mut ib_udata,
    ) -> c_int {
        // SAFETY: The queue pair is filled, and the attributes do not change during the call.
        let (data, raw, mask) = unsafe { (Qp::<P>::get(qp), &*raw, mask as u32) };
        errno(|| {
            if mask & !sys::RS_IB_QP_ATTR_STANDARD_BITS != 0 {
                return Err(EOPNOTSUPP);
            }
            // SAFETY: When the mask names the vector, the core holds its source GID.
            let address = || unsafe { Address::from_raw(&raw.ah_attr) };
            let address = (mask & sys::IB_QP_AV != 0).then(address).transpose()?;
            let changes = Attributes::from_raw(raw, mask);
            P::Qp::modify(&data.provider, Mask(mask), &changes, address.as_ref())?;
            let (queues, state) = (data.queues.as_deref(), changes.qp_state);
            Ok((queues.filter(|_| state == Some(sys::IB_QPS_RESET))).map(Queues::reset))
        })
    }

    unsafe extern "C" fn query_qp(
        qp: *mut ib_qp,
        raw: *mut ib_qp_attr,
        mask: c_int,
        init: *mut ib_qp_init_attr,
    ) -> c_int {
        // SAFETY: The queue pair is filled. The results are ours, and zeroes make them valid.
        let (data, raw, init) = unsafe { (Qp::<P>::get(qp), zeroed(raw), zeroed(init)) };
        // SAFETY: These fields do not change after creation.
        unsafe {
            (init.qp_type, init.qp_context) = ((*qp).qp_type, (*qp).qp_context);
            (init.send_cq, init.recv_cq, init.srq) = ((*qp).send_cq, (*qp).recv_cq, (*qp).srq);
            init.event_handler = (*qp).registered_event_handler;
        }
        errno(|| {
            data.provider
                .query(Mask(mask as u32))
                .map(|report| report.write(raw, init))
        })
    }

    unsafe extern "C" fn fill_res_qp_entry(message: *mut sys::sk_buff, qp: *mut ib_qp) -> c_int {
        // SAFETY: The core holds the queue pair's entry in its tracker, and lends the message.
        errno(|| unsafe { Details::nest(message, |it| Qp::<P>::get(qp).provider.describe(it)) })
    }

    unsafe extern "C" fn post_send(
        qp: *mut ib_qp,
        first: *const sys::ib_send_wr,
        refused: *mut *const sys::ib_send_wr,
    ) -> c_int {
        // SAFETY: The queue pair is filled, and its type does not change.
        let (data, kind) = unsafe { (Qp::<P>::get(qp), Kind::try_from((*qp).qp_type)) };
        let mut next = first;
        let mut post = || {
            let Some(queues) = &data.queues else {
                // Requests copied from user space must never be taken for a kernel consumer's.
                first.is_null().then_some(()).ok_or(EINVAL)?;
                return data.provider.doorbell();
            };
            // SAFETY: The chain is valid during the call.
            while let Some(raw) = unsafe { next.as_ref() } {
                // SAFETY: It is a kernel consumer's, for this queue pair.
                let wr = unsafe { SendWr::from_raw(next, kind?.is_datagram()) }?;
                // SAFETY: Both forms of the identifier are plain bits.
                let id = unsafe { raw.__bindgen_anon_1.wr_id };
                use Operation::{CompareSwap, FetchAdd, Read};
                let places = matches!(wr.operation, Read | CompareSwap(..) | FetchAdd(_));
                let signaled = data.signal_all || wr.flags.contains(SendFlag::Signaled);
                let post = || data.provider.post_send(&wr);
                (queues.sends.lock()).post((id, signaled, places), wr.sges, post)?;
                next = raw.next;
            }
            Ok(())
        };
        let posted = post();
        (next != first).then(|| data.provider.sends_posted());
        // SAFETY: The core always passes a place for the refused request.
        errno(|| posted.inspect_err(|_| unsafe { *refused = next }))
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
        data.queues.iter().for_each(|queues| queues.destroy());
        // SAFETY: Only the event handler still used it, and that has been revoked.
        drop(unsafe { Qp::<P>::take(qp) });
        0
    }

    pub(super) fn install_qp(ops: &mut sys::ib_device_ops) {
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
