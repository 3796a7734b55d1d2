// SPDX-License-Identifier: GPL-2.0

//! Packets that wait for a QP's owner, and the bound on the memory that they take.

use super::Payload;
use crate::device::Device;
use crate::limits::{Quota, QP_PACKET_BYTES};
use core::sync::atomic::{AtomicBool, Ordering};
use kernel::prelude::*;
use kernel::sync::Arc;
use rdma::new_bh_lock;
use rdma::sync::BhLock;

struct Node {
    payload: Payload,
    cost: u32,
    next: Stack,
}

type Stack = Option<KBox<Node>>;

/// Packets that the owner has collected, oldest first. Empty it with [`Inbox::clear`].
#[derive(Default)]
pub(super) struct Backlog(Stack);

#[pin_data]
pub(super) struct Inbox {
    pub(super) device: Arc<Device>,
    /// Newest first.
    #[pin]
    arrivals: BhLock<Stack>,
    /// Lets the owner skip the lock. Whoever sets it signals the owner afterwards.
    has_arrivals: AtomicBool,
    bytes: Quota<QP_PACKET_BYTES>,
}

impl Inbox {
    pub(super) fn new(device: Arc<Device>) -> impl PinInit<Self> {
        pin_init!(Self {
            device,
            arrivals <- new_bh_lock!(None),
            has_arrivals: AtomicBool::new(false),
            bytes: Quota::default(),
        })
    }

    /// Accounts for holding `cost` bytes, unless the QP or the device holds too much.
    pub(super) fn charge(&self, cost: u32) -> bool {
        if !self.bytes.take(cost) {
            return false;
        }
        let charged = self.device.packet_bytes.take(cost);
        if !charged {
            self.bytes.give_back(cost);
        }
        charged
    }

    pub(super) fn refund(&self, cost: u32) {
        self.bytes.give_back(cost);
        self.device.packet_bytes.give_back(cost);
    }

    /// Adds `payload`, unless there is no room.
    pub(super) fn push(&self, payload: Payload) -> bool {
        let cost = payload.cost();
        let node = KBox::new(
            Node {
                payload,
                cost,
                next: None,
            },
            GFP_ATOMIC | __GFP_NOWARN,
        );
        let Some(mut node) = node.ok().filter(|_| self.charge(cost)) else {
            return false;
        };
        let mut arrivals = self.arrivals.lock();
        node.next = arrivals.take();
        *arrivals = Some(node);
        self.has_arrivals.store(true, Ordering::Relaxed);
        true
    }

    #[inline]
    pub(super) fn is_empty(&self, backlog: &Backlog) -> bool {
        backlog.0.is_none() && !self.has_arrivals.load(Ordering::Relaxed)
    }

    /// The oldest packets. For the owner only.
    pub(super) fn pop(&self, backlog: &mut Backlog) -> Option<Payload> {
        if backlog.0.is_none() && self.has_arrivals.load(Ordering::Relaxed) {
            let mut newest = {
                let mut arrivals = self.arrivals.lock();
                self.has_arrivals.store(false, Ordering::Relaxed);
                arrivals.take()
            };
            while let Some(mut node) = newest {
                newest = core::mem::replace(&mut node.next, backlog.0.take());
                backlog.0 = Some(node);
            }
        }
        let node = KBox::into_inner(backlog.0.take()?);
        backlog.0 = node.next;
        self.refund(node.cost);
        Some(node.payload)
    }

    /// Drops everything, one packet at a time: dropping a whole list would recurse.
    pub(super) fn clear(&self, backlog: &mut Backlog) {
        while self.pop(backlog).is_some() {}
    }
}
