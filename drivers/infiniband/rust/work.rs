// SPDX-License-Identifier: GPL-2.0

//! Workqueues of a module's own.

use crate::sys;
use core::ptr::NonNull;
use kernel::prelude::*;
use kernel::task::Task;
use kernel::workqueue::{Queue, RawWorkItem};

/// How many times more it costs to wake a worker than on a real machine. In User-Mode Linux, that
/// takes signals and switches between the machine's threads.
pub const WAKE_UP_COST: u32 = if cfg!(CONFIG_UML) { 20 } else { 1 };

/// An unbound workqueue. Dropping it sleeps until its work is done.
///
/// It gives no access to its [`Queue`], since delayed work could then arrive after its end.
///
/// # Invariants
///
/// The pointer is an owned workqueue, for which no timer holds work.
pub struct Workqueue(NonNull<sys::workqueue_struct>);

// SAFETY: A workqueue may be destroyed on any thread.
unsafe impl Send for Workqueue {}
// SAFETY: A workqueue locks itself.
unsafe impl Sync for Workqueue {}

impl Workqueue {
    /// A queue whose work may wait for memory, and shares the CPUs evenly with processes.
    pub fn new(name: &CStr) -> Result<Self> {
        Self::allocate(name, sys::WQ_UNBOUND, 0)
    }

    /// A queue for work that never sleeps. It runs only two items for each CPU at a time: a
    /// thread for every item would crowd processes out.
    pub fn cpu_bound(name: &CStr) -> Result<Self> {
        // SAFETY: It only reads a counter.
        let max_active = 2 * unsafe { sys::rs_num_online_cpus() };
        Self::allocate(name, sys::WQ_UNBOUND, max_active as c_int)
    }

    /// A high-priority queue that makes progress when memory is short, for work that reclaim
    /// waits for.
    pub fn for_reclaim(name: &CStr) -> Result<Self> {
        let flags = sys::WQ_UNBOUND | sys::WQ_MEM_RECLAIM | sys::WQ_HIGHPRI;
        Self::allocate(name, flags, 0)
    }

    /// A `max_active` of 0 asks for the default.
    fn allocate(name: &CStr, flags: c_uint, max_active: c_int) -> Result<Self> {
        // SAFETY: The name is a C string, which the queue copies.
        let queue = unsafe { sys::rs_alloc_workqueue(name.as_char_ptr(), flags, max_active) };
        NonNull::new(queue).map(Self).ok_or(ENOMEM)
    }

    /// Sleeps until the queue is empty. Meanwhile only its own work may add to it.
    pub fn drain(&self) {
        // SAFETY: The queue is valid by the type invariant.
        unsafe { sys::drain_workqueue(self.0.as_ptr()) };
    }

    /// As [`Queue::enqueue`]. Works in any context.
    #[inline]
    pub fn enqueue<W: RawWorkItem<ID> + Send + 'static, const ID: u64>(
        &self,
        work: W,
    ) -> W::EnqueueOutput {
        // SAFETY: The queue is not destroyed while `self` is borrowed.
        unsafe { Queue::from_raw(self.0.as_ptr().cast()) }.enqueue(work)
    }
}

impl Drop for Workqueue {
    fn drop(&mut self) {
        // SAFETY: We own the queue, and only its own work, which this waits for, can add to it.
        unsafe { sys::destroy_workqueue(self.0.as_ptr()) };
    }
}

/// A workqueue whose work takes the CPU from a given task. Dropping it sleeps until that is done.
pub struct UrgentQueue(Workqueue);

impl UrgentQueue {
    /// A per-CPU queue of high priority.
    pub fn new(name: &CStr) -> Result<Self> {
        Workqueue::allocate(name, sys::RS_WQ_PERCPU | sys::WQ_HIGHPRI, 0).map(Self)
    }

    /// As [`Workqueue::drain`].
    pub fn drain(&self) {
        self.0.drain();
    }

    /// Queues `work` on the CPU of `task`, if that is runnable and the CPU is another than ours.
    #[inline]
    pub fn interrupt<W: RawWorkItem<ID> + Send + 'static, const ID: u64>(
        &self,
        task: &Task,
        work: W,
    ) -> Option<W::EnqueueOutput> {
        // No CPU can go offline while preemption is disabled here.
        let _preemption = crate::sync::preempt_disable();
        // SAFETY: The task is borrowed.
        let cpu = unsafe { sys::rs_task_other_cpu(task.as_ptr().cast()) };
        if cpu < 0 {
            return None;
        }
        let Workqueue(queue) = &self.0;
        let queue = queue.as_ptr().cast();
        // SAFETY: The queue is valid, and `cpu` is a possible one. As in `Queue::enqueue`, the
        // closure fails only if the item is queued, and `W` is `Send` and static.
        Some(unsafe { work.__enqueue(|work| kernel::bindings::queue_work_on(cpu, queue, work)) })
    }
}

/// Lets other tasks run if they are due. May sleep.
#[inline]
pub fn cond_resched() {
    // SAFETY: It has no requirement beyond a context that may sleep.
    unsafe { sys::rs_cond_resched() };
}
