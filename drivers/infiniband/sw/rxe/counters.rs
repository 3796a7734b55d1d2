// SPDX-License-Identifier: GPL-2.0

//! The counters of `rdma statistic`: those of the network layer, the transport and the driver.

use crate::net;
use kernel::cpu::{nr_cpu_ids, CpuId};
use kernel::prelude::*;
use kernel::sync::atomic::{Atomic, Relaxed};
use kernel::sync::Arc;
use rdma::verbs::counter;
use roce::invariant::OrWarn;

// What the driver counts between the network layer and the transport.
roce::counts! {
    pub(crate) enum Count;
    /// A QP's work was passed to a worker.
    Deferred = c"ack_deferred",
    /// A packet was dropped because no QP has its number, or none has joined its group.
    NoQp = c"no_qp_drop",
    /// A packet was dropped because it did not travel in the QP's namespace, or between a connected
    /// QP's two addresses.
    WrongAddress = c"wrong_address_drop",
    /// A packet was dropped because too many were waiting, or memory was short.
    InboxFull = c"inbox_full_drop",
    /// A completion found its queue full.
    CqOverrun = c"cq_overrun_err",
    /// A QP failed.
    QpFailed = c"qp_failed",
    /// A packet for a QP of this device was dropped because its memory was revoked as it was sent.
    Revoked = c"revoked_memory_drop",
    /// An event did not reach the program that was listening for it.
    LostEvents = c"lost_events",
}

// The counters are numbered in one series: the network's, the transport's, and then those above.
const FIRST_OF_TRANSPORT: usize = net::Count::ALL.len();
const FIRST_OWN: usize = FIRST_OF_TRANSPORT + roce::Count::ALL.len();
const COUNTERS: usize = FIRST_OWN + Count::ALL.len();

/// A counter of any layer.
pub(crate) trait Counter: Copy {
    /// The counter's place in a [`Set`].
    fn index(self) -> usize;
}

impl Counter for net::Count {
    fn index(self) -> usize {
        self as usize
    }
}

impl Counter for roce::Count {
    fn index(self) -> usize {
        FIRST_OF_TRANSPORT.wrapping_add(self as usize)
    }
}

impl Counter for Count {
    fn index(self) -> usize {
        FIRST_OWN.wrapping_add(self as usize)
    }
}

/// A value for every counter. The alignment keeps two CPUs' sets out of one cache line.
#[repr(align(64))]
pub(crate) struct Set([Atomic<u64>; COUNTERS]);

impl Set {
    fn new() -> Self {
        Self([const { Atomic::new(0) }; COUNTERS])
    }

    fn add(&self, index: usize, amount: u64) {
        if let Some(value) = self.0.get(index).or_warn() {
            value.add(amount, Relaxed);
        }
    }

    fn get(&self, index: usize) -> u64 {
        self.0.get(index).map_or(0, |value| value.load(Relaxed))
    }
}

#[vtable]
impl counter::Operations for Set {
    fn names() -> impl Iterator<Item = &'static CStr> {
        let network = net::Count::ALL.iter().map(|count| count.name());
        let transport = roce::Count::ALL.iter().map(|count| count.name());
        let own = Count::ALL.iter().map(|count| count.name());
        Iterator::chain(Iterator::chain(network, transport), own)
    }

    fn create() -> Result<Arc<Self>> {
        Ok(Arc::new(Self::new(), GFP_KERNEL)?)
    }

    fn read(&self, values: &mut [u64]) {
        for (index, value) in values.iter_mut().enumerate() {
            *value = self.get(index);
        }
    }
}

/// Everything that a port has counted.
pub(crate) struct PortCounters {
    per_cpu: KVVec<Set>,
    /// The sum of what QPs have also counted in the sets that `rdma statistic` has bound to them.
    in_bound_sets: Arc<Set>,
}

impl PortCounters {
    pub(crate) fn new() -> Result<Self> {
        let mut per_cpu = KVVec::with_capacity(nr_cpu_ids() as usize, GFP_KERNEL)?;
        for _ in 0..nr_cpu_ids() {
            per_cpu.push_within_capacity(Set::new())?;
        }
        Ok(Self {
            per_cpu,
            in_bound_sets: counter::Operations::create()?,
        })
    }

    /// The sets that a QP counts in. `bound` is the one that `rdma statistic` has bound to it.
    #[inline]
    pub(crate) fn for_qp<'a>(&'a self, bound: Option<&'a Set>) -> QpCounters<'a> {
        QpCounters {
            // A task that moves to another CPU keeps this set. That is slower, but still correct.
            port: self.per_cpu.get(CpuId::current().as_u32() as usize),
            bound: bound.map(|set| [set, &self.in_bound_sets]),
        }
    }

    pub(crate) fn add(&self, counter: impl Counter, amount: u64) {
        self.for_qp(None).add(counter, amount);
    }

    /// The sum over all CPUs of the counter with `index`.
    fn sum(&self, index: usize) -> u64 {
        let values = self.per_cpu.iter().map(|set| set.get(index));
        values.fold(0, u64::wrapping_add)
    }

    pub(crate) fn total(&self, counter: impl Counter) -> u64 {
        self.sum(counter.index())
    }

    /// Fills `values` with the port's counts less those of bound sets, which the RDMA core adds
    /// back.
    pub(crate) fn read_unbound(&self, values: &mut [u64]) {
        for (index, value) in values.iter_mut().enumerate() {
            let bound = self.in_bound_sets.get(index);
            *value = self.sum(index).saturating_sub(bound);
        }
    }
}

/// The sets that one QP adds its counts to.
pub(crate) struct QpCounters<'a> {
    /// The port's set for this CPU.
    port: Option<&'a Set>,
    /// The set that is bound to the QP, and the port's sum of all such sets.
    bound: Option<[&'a Set; 2]>,
}

impl QpCounters<'_> {
    #[inline]
    pub(crate) fn add(&self, counter: impl Counter, amount: u64) {
        if let Some(set) = self.port {
            set.add(counter.index(), amount);
        }
        if let Some(sets) = self.bound {
            for set in sets {
                set.add(counter.index(), amount);
            }
        }
    }
}

impl net::Counters for QpCounters<'_> {
    fn count(&self, count: net::Count, amount: u64) {
        self.add(count, amount);
    }
}
