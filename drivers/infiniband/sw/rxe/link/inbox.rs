// SPDX-License-Identifier: GPL-2.0

//! Packets that wait for a QP's owner, and the bounds on the memory that they take.
//!
//! Anybody may add packets to a QP's [`Inbox`], under its lock. The QP's owner moves all of them at
//! once to its [`Backlog`], which needs no lock.

use super::Batch;
use crate::context::Context;
use crate::device::Device;
use crate::limits::{Quota, QP_PACKET_BYTES};
use kernel::prelude::*;
use kernel::sync::atomic::Atomic;
use kernel::sync::Arc;
use rdma::new_bh_lock;
use rdma::sync::{AccessOnce, BhLock};
use roce::invariant::{holds, Exact};

/// A batch cannot be kept, because a limit on waiting packets is reached or memory is short.
pub(crate) struct InboxFull;

struct Node {
    batch: Batch<'static>,
    /// What was [charged](Inbox::charge) for the batch.
    cost: u32,
    next: List,
}

type List = Option<KBox<Node>>;

#[derive(Default)]
struct Arrivals {
    /// This is usually the only batch. It needs no allocation and is not charged to any quota, so a
    /// QP can make progress however much memory the other QPs hold.
    oldest: Option<Batch<'static>>,
    /// The batches after `oldest`, with the newest at the head of the list.
    others: List,
}

/// Where packets are left for a QP that somebody else is running, or is about to run.
#[pin_data]
pub(crate) struct Inbox {
    pub(crate) device: Arc<Device>,
    /// The context of the QP's process. A kernel consumer has none.
    pub(crate) context: Option<Arc<Context>>,
    #[pin]
    arrivals: BhLock<Arrivals>,
    /// The number of packets in `arrivals`. The owner reads it without the lock, and misses
    /// nothing because whoever adds packets signals the owner afterwards.
    packets: Atomic<u32>,
    /// The memory of the packets that this QP holds, here or elsewhere.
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
    /// A context may hold no more than the device has free. So it gets at most half of what the
    /// other contexts leave.
    pub(super) fn charge(&self, cost: u32) -> Result<(), InboxFull> {
        let device = &self.device.packet_bytes;
        let context = self.context.as_ref().map(|context| &context.packet_bytes);
        if context.is_some_and(|context| context.used() > device.free()) {
            return Err(InboxFull);
        }
        if !self.bytes.take(cost) {
            return Err(InboxFull);
        }
        if !device.take(cost) {
            self.bytes.give_back(cost);
            return Err(InboxFull);
        }
        if let Some(context) = context {
            // A context's quota is as large as the device's, which has just had room.
            if !holds(context.take(cost)) {
                return Err(InboxFull);
            }
        }
        Ok(())
    }

    /// Undoes [`Self::charge`].
    pub(super) fn uncharge(&self, cost: u32) {
        if let Some(context) = &self.context {
            context.packet_bytes.give_back(cost);
        }
        self.device.packet_bytes.give_back(cost);
        self.bytes.give_back(cost);
    }

    /// Adds `batch` after those that wait, or drops it if there is no room.
    pub(crate) fn push(&self, batch: Batch<'static>) -> Result<(), InboxFull> {
        let packets = batch.packets();
        let cost = batch.cost();
        let mut arrivals = self.arrivals.lock();
        if arrivals.oldest.is_none() {
            arrivals.oldest = Some(batch);
        } else {
            let room = KBox::new_uninit(GFP_ATOMIC | __GFP_NOWARN).map_err(|_| InboxFull)?;
            self.charge(cost)?;
            let next = arrivals.others.take();
            arrivals.others = Some(KBox::write(room, Node { batch, cost, next }));
        }
        let total = self.packets.read_once().plus(packets);
        self.packets.write_once(total);
        Ok(())
    }
}

/// Packets that the owner has taken out of the inbox. [Clear](Self::clear) it before dropping it.
#[derive(Default)]
pub(crate) struct Backlog {
    /// The oldest batch, which is not charged to any quota.
    first: Option<Batch<'static>>,
    /// The batches after `first`, with the oldest at the head of the list.
    others: List,
    packets: u32,
}

impl Backlog {
    /// The number of packets that wait, here and in `inbox`.
    #[inline]
    pub(crate) fn packets(&self, inbox: &Inbox) -> u32 {
        self.packets.plus(inbox.packets.read_once())
    }

    /// Takes `batch` without the lock of `inbox`. Gives it back if older packets are waiting.
    #[inline]
    pub(crate) fn skip(&mut self, inbox: &Inbox, batch: Batch<'static>) -> Option<Batch<'static>> {
        if self.packets(inbox) > 0 {
            return Some(batch);
        }
        self.put_back(batch);
        None
    }

    /// Puts what is left of the batch that was [popped](Self::pop) last back at the front.
    #[inline]
    pub(crate) fn put_back(&mut self, batch: Batch<'static>) {
        self.packets = self.packets.plus(batch.packets());
        self.first = Some(batch);
    }

    /// Takes the oldest batch, from here or else from `inbox`.
    #[inline(always)]
    pub(crate) fn pop(&mut self, inbox: &Inbox) -> Option<Batch<'static>> {
        if self.packets == 0 && inbox.packets.read_once() > 0 {
            self.collect(inbox);
        }
        let batch = match self.first.take() {
            Some(batch) => batch,
            None => {
                let node = KBox::into_inner(self.others.take()?);
                self.others = node.next;
                inbox.uncharge(node.cost);
                node.batch
            }
        };
        self.packets = self.packets.minus(batch.packets());
        Some(batch)
    }

    /// Moves all packets of `inbox` into this backlog, which must be empty.
    #[inline(never)]
    fn collect(&mut self, inbox: &Inbox) {
        let mut arrivals = inbox.arrivals.lock();
        let Arrivals { oldest, mut others } = core::mem::take(&mut *arrivals);
        self.first = oldest;
        self.packets = inbox.packets.read_once();
        inbox.packets.write_once(0);
        drop(arrivals);
        // Reverse the list, so that the oldest batch comes first.
        while let Some(mut node) = others {
            others = node.next.take();
            node.next = self.others.take();
            self.others = Some(node);
        }
    }

    /// Drops all packets that wait. It pops them one by one, because dropping a list would recurse.
    pub(crate) fn clear(&mut self, inbox: &Inbox) {
        while self.pop(inbox).is_some() {}
    }
}
