// SPDX-License-Identifier: GPL-2.0

//! Packets that wait for a QP's owner, and the bounds on the memory that they take.

use super::Batch;
use crate::context::Context;
use crate::device::Device;
use crate::limits::{Quota, QP_PACKET_BYTES};
use kernel::prelude::*;
use kernel::sync::atomic::Atomic;
use kernel::sync::Arc;
use rdma::new_bh_lock;
use rdma::sync::{AccessOnce, BhLock};
use roce::invariant::Exact;

struct Node {
    batch: Batch<'static>,
    cost: u32,
    next: List,
}

type List = Option<KBox<Node>>;

#[derive(Default)]
struct Arrivals {
    /// Mostly the only one. It takes no allocation and, like a socket's first packet, no quota: so
    /// a QP makes progress whatever the others hold.
    oldest: Option<Batch<'static>>,
    /// Newest first.
    others: List,
}

#[pin_data]
pub(crate) struct Inbox {
    pub(crate) device: Arc<Device>,
    /// That of the QP's process. A kernel consumer has none.
    pub(crate) context: Option<Arc<Context>>,
    #[pin]
    arrivals: BhLock<Arrivals>,
    /// The packets in `arrivals`. Whoever adds some signals the owner afterwards.
    packets: Atomic<u32>,
    bytes: Quota,
}

impl Inbox {
    pub(crate) fn new(device: Arc<Device>, context: Option<Arc<Context>>) -> impl PinInit<Self> {
        pin_init!(Self {
            device,
            context,
            arrivals <- new_bh_lock!(Arrivals::default()),
            packets: Atomic::new(0),
            bytes: Quota::new(QP_PACKET_BYTES),
        })
    }

    /// Accounts for holding `cost` bytes, unless the QP, its context or the device holds too much.
    ///
    /// A context may hold as much as the device has free, which is half of what the others leave.
    pub(super) fn charge(&self, cost: u32) -> bool {
        let device = &self.device.packet_bytes;
        let context = self.context.as_ref().map(|context| &context.packet_bytes);
        if context.is_some_and(|held| held.used() > device.free()) || !self.bytes.take(cost) {
            return false;
        }
        if !device.take(cost) {
            self.bytes.give_back(cost);
            return false;
        }
        context.is_none_or(|held| roce::invariant::holds(held.take(cost)))
    }

    pub(super) fn uncharge(&self, cost: u32) {
        (self.context.iter()).for_each(|context| context.packet_bytes.give_back(cost));
        self.device.packet_bytes.give_back(cost);
        self.bytes.give_back(cost);
    }

    /// Adds `batch`, unless there is no room.
    pub(crate) fn push(&self, batch: Batch<'static>) -> bool {
        let (packets, cost) = (batch.packets(), batch.cost());
        let mut arrivals = self.arrivals.lock();
        if arrivals.oldest.is_none() {
            arrivals.oldest = Some(batch);
        } else {
            let room = KBox::new_uninit(GFP_ATOMIC | __GFP_NOWARN).ok();
            let Some(room) = room.filter(|_| self.charge(cost)) else {
                return false;
            };
            let next = arrivals.others.take();
            arrivals.others = Some(KBox::write(room, Node { batch, cost, next }));
        }
        (self.packets).write_once(self.packets.read_once().plus(packets));
        true
    }
}

/// Packets that the owner has taken out of the inbox. [Clear](Self::clear) it before dropping it.
#[derive(Default)]
pub(crate) struct Backlog {
    first: Option<Batch<'static>>,
    /// Oldest first.
    others: List,
    packets: u32,
}

impl Backlog {
    /// The packets that wait, here and in `inbox`.
    #[inline]
    pub(crate) fn packets(&self, inbox: &Inbox) -> u32 {
        self.packets.plus(inbox.packets.read_once())
    }

    /// Lets `batch` skip the inbox, or returns it if others are waiting.
    #[inline]
    pub(crate) fn skip(&mut self, inbox: &Inbox, batch: Batch<'static>) -> Option<Batch<'static>> {
        if self.packets(inbox) > 0 {
            return Some(batch);
        }
        self.put_back(batch);
        None
    }

    /// Undoes [`Self::pop`], for what is left of its batch.
    #[inline]
    pub(crate) fn put_back(&mut self, batch: Batch<'static>) {
        self.packets = self.packets.plus(batch.packets());
        self.first = Some(batch);
    }

    /// The oldest packets.
    #[inline(always)]
    pub(crate) fn pop(&mut self, inbox: &Inbox) -> Option<Batch<'static>> {
        if self.packets == 0 && inbox.packets.read_once() > 0 {
            self.collect(inbox);
        }
        let batch = self.first.take().or_else(|| {
            let Node { batch, cost, next } = KBox::into_inner(self.others.take()?);
            self.others = next;
            inbox.uncharge(cost);
            Some(batch)
        })?;
        self.packets = self.packets.minus(batch.packets());
        Some(batch)
    }

    /// Moves all arrivals into this empty backlog.
    #[inline(never)]
    fn collect(&mut self, inbox: &Inbox) {
        let mut arrivals = inbox.arrivals.lock();
        let Arrivals { oldest, mut others } = core::mem::take(&mut *arrivals);
        (self.first, self.packets) = (oldest, inbox.packets.read_once());
        inbox.packets.write_once(0);
        drop(arrivals);
        while let Some(mut node) = others {
            others = core::mem::replace(&mut node.next, self.others.take());
            self.others = Some(node);
        }
    }

    /// Drops all that waits, one batch at a time: dropping a whole list would recurse.
    pub(crate) fn clear(&mut self, inbox: &Inbox) {
        while self.pop(inbox).is_some() {}
    }
}
