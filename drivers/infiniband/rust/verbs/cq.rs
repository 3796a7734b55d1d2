// SPDX-License-Identifier: GPL-2.0

//! Completion queues.

pub use super::completion::{Message, Overrun, Received, Sender, Status};

use super::completion::Completion;
use super::{errno, fifo::Fifo, provider::Device};
use super::{Object, Provider, Upcall, UserData, Vtable};
use crate::compat;
use crate::sys::{self, ib_cq, ib_udata, ib_wc};
use kernel::sync::atomic::{Acquire, AtomicFlag, Release};
use kernel::sync::{new_spinlock_irq, Arc, SpinLockIrq};
use kernel::{error::VTABLE_DEFAULT_ERROR, prelude::*, static_lock_class};

/// The completions that wait for a kernel consumer's poll. A process's queue has no room for any.
#[pin_data]
pub(super) struct Entries {
    /// The core sets up the completion handler after it has created the queue, and before it first
    /// arms it.
    was_armed: AtomicFlag,
    #[pin]
    waiting: SpinLockIrq<Fifo<Completion>>,
}

impl Entries {
    /// A queue without room. May sleep.
    fn new() -> Result<Arc<Self>> {
        let entries = pin_init!(Self {
            was_armed: AtomicFlag::new(false),
            waiting <- new_spinlock_irq!(Fifo::default()),
        });
        Arc::pin_init(entries, GFP_KERNEL_ACCOUNT)
    }

    /// Makes room for `count` completions. May sleep.
    fn reserve(&self, count: u32) -> Result {
        let mut room = Fifo::new(count as usize)?;
        self.waiting.lock().grow(&mut room);
        Ok(())
    }

    pub(super) fn push(&self, completion: Completion) -> Result<(), Overrun> {
        self.waiting.lock().push(completion).map_err(|_| Overrun)
    }

    /// Removes the completions of the `ib_qp` at address `qp`, which is about to be freed.
    pub(super) fn purge(&self, qp: usize) {
        let is_of_another_qp = |completion: &Completion| completion.0.qp.addr() != qp;
        self.waiting.lock().retain(is_of_another_qp);
    }
}

/// Which completions should call the consumer's handler.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Notify {
    /// Solicited receives and errors.
    Solicited,
    /// Any.
    Next,
}

/// The way to a queue's handlers, which run one at a time, and never after it is destroyed.
///
/// Not for use with interrupts off, nor inside a verb that a handler may call.
#[derive(Clone)]
pub struct Handlers {
    upcall: Upcall<ib_cq>,
    pub(super) entries: Arc<Entries>,
}

impl Handlers {
    /// Calls the completion handler, if the queue has ever been armed.
    pub fn completed(&self) {
        self.upcall.with(|cq| {
            if !self.entries.was_armed.load(Acquire) {
                return;
            }
            // SAFETY: The upcall keeps the queue whole. Its handler and the handler's context do
            // not change once it has been armed.
            unsafe {
                if let Some(handler) = (*cq).comp_handler {
                    handler(cq, (*cq).cq_context);
                }
            }
        });
    }

    /// How many completions wait for a kernel consumer's poll. Works in any context.
    pub fn waiting(&self) -> u32 {
        self.entries.waiting.lock().len() as u32
    }

    /// Raises `IB_EVENT_CQ_ERR`.
    pub fn overran(&self) {
        self.upcall.raise(sys::IB_EVENT_CQ_ERR);
    }
}

/// A new completion queue.
pub struct Created<T> {
    /// The provider's queue.
    pub cq: Arc<T>,
    /// How many completions it holds.
    pub entries: u32,
}

/// A provider's completion queue.
///
/// It keeps the completions of a process. Those of a kernel consumer are kept in this crate.
#[vtable]
pub trait Operations<P: Provider>: Sized + Send + Sync {
    /// Makes a queue of at least `entries`. May sleep.
    fn create(
        device: &Arc<P>,
        entries: u32,
        handlers: Handlers,
        user: Option<UserData<'_, P>>,
    ) -> Result<Created<Self>>;

    /// Changes the size of a process's queue, and returns the true one. May sleep.
    fn resize(&self, _entries: u32, _user: UserData<'_, P>) -> Result<u32> {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// Asks for one call of the handler. Works in any context.
    fn arm(&self, notify: Notify);

    /// The consumer has destroyed the queue. May sleep.
    fn destroy(&self);
}

pub(super) struct Data<P: Provider> {
    pub(super) provider: Arc<P::Cq>,
    pub(super) handlers: Handlers,
}

pub(super) type Cq<P> = Object<ib_cq, Data<P>>;

#[allow(clippy::missing_safety_doc, reason = "`Vtable` has the contract")]
impl<P: Provider> Vtable<P> {
    unsafe extern "C" fn create_cq(
        cq: *mut ib_cq,
        init: *const sys::ib_cq_init_attr,
        command: *mut sys::uverbs_attr_bundle,
    ) -> c_int {
        // SAFETY: `command` is null for a kernel consumer, and otherwise has a context.
        let user = unsafe { UserData::from_raw(sys::rs_uverbs_driver_udata(command)) };
        // SAFETY: The core has set the new queue's device.
        let device = unsafe { Device::<P>::get((*cq).device) };
        // SAFETY: The attributes are plain numbers.
        let init = unsafe { *init };
        errno(|| {
            if init.flags != 0 {
                return Err(EOPNOTSUPP);
            }
            let is_kernel = user.is_none();
            let handlers = Handlers {
                entries: Entries::new()?,
                upcall: Upcall::new(static_lock_class!())?,
            };
            let created = P::Cq::create(&device.provider, init.cqe, handlers.clone(), user)?;
            if is_kernel {
                if let Err(error) = handlers.entries.reserve(created.entries) {
                    created.cq.destroy();
                    return Err(error);
                }
            }
            let data = Data {
                provider: created.cq,
                handlers,
            };
            // SAFETY: The queue is new, and has `size_ib_cq` bytes. `destroy_cq` revokes the
            // upcall.
            unsafe {
                (*cq).cqe = created.entries as c_int;
                Cq::<P>::fill(cq, data).handlers.upcall.enable(cq);
            }
            Ok(())
        })
    }

    unsafe extern "C" fn resize_cq(cq: *mut ib_cq, entries: c_uint, user: *mut ib_udata) -> c_int {
        // SAFETY: The queue is filled.
        let data = unsafe { Cq::<P>::get(cq) };
        // SAFETY: `user` is null, or the command that holds the queue.
        let user = unsafe { UserData::from_raw(user) };
        errno(|| {
            let entries = data.provider.resize(entries, user.ok_or(EINVAL)?)?;
            // SAFETY: The core expects the field to change, and has no lock for it.
            unsafe { (&raw mut (*cq).cqe).write_volatile(entries as c_int) };
            Ok(())
        })
    }

    unsafe extern "C" fn poll_cq(cq: *mut ib_cq, room: c_int, completions: *mut ib_wc) -> c_int {
        let Ok(room) = usize::try_from(room) else {
            return EINVAL.to_errno();
        };
        // SAFETY: The queue is filled, in its own handlers too.
        let data = unsafe { Cq::<P>::get(cq) };
        let mut waiting = data.handlers.entries.waiting.lock();
        let mut polled = 0;
        while polled < room {
            let Some(Completion(wc)) = waiting.pop() else {
                break;
            };
            // SAFETY: The array has `room` elements.
            unsafe { completions.add(polled).write(wc) };
            polled += 1;
        }
        polled as c_int
    }

    unsafe extern "C" fn req_notify_cq(cq: *mut ib_cq, flags: sys::ib_cq_notify_flags) -> c_int {
        // SAFETY: The consumer has not destroyed a queue that it arms.
        let data = unsafe { Cq::<P>::get(cq) };
        let entries = &data.handlers.entries;
        entries.was_armed.store(true, Release);
        if flags & sys::IB_CQ_NEXT_COMP != 0 {
            data.provider.arm(Notify::Next);
        } else {
            data.provider.arm(Notify::Solicited);
        }
        let reports_missed = flags & sys::IB_CQ_REPORT_MISSED_EVENTS != 0;
        c_int::from(reports_missed && !entries.waiting.lock().is_empty())
    }

    /// `ib_free_cq()` stops its poller before `destroy_cq`, and the handler would start it again.
    unsafe extern "C" fn pre_destroy_cq(cq: *mut ib_cq) -> c_int {
        // SAFETY: The queue is filled until `destroy_cq` takes it.
        unsafe { Cq::<P>::get(cq) }.handlers.upcall.revoke();
        0
    }

    unsafe extern "C" fn destroy_cq(cq: *mut ib_cq, _: *mut ib_udata) -> c_int {
        // SAFETY: Only the handlers still use the queue, and not after they are revoked.
        unsafe {
            Self::pre_destroy_cq(cq);
            compat::stop_poller(cq);
            Cq::<P>::take(cq).provider.destroy();
        }
        0
    }

    pub(super) fn install_cq(ops: &mut sys::ib_device_ops) {
        ops.size_ib_cq = Cq::<P>::SIZE;
        ops.create_cq = Some(Self::create_cq);
        compat::set_resize_user_cq(ops, P::Cq::HAS_RESIZE.then_some(Self::resize_cq));
        ops.poll_cq = Some(Self::poll_cq);
        ops.req_notify_cq = Some(Self::req_notify_cq);
        compat::set_pre_destroy_cq(ops, Self::pre_destroy_cq);
        ops.destroy_cq = Some(Self::destroy_cq);
    }
}
