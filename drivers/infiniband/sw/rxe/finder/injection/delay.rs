// SPDX-License-Identifier: GPL-2.0

//! The packets that rules hold back.

use super::Injector;
use crate::link::{AddressHandle, Batch};
use kernel::prelude::*;
use kernel::rbtree::RBTree;
use kernel::sync::Arc;
use roce::invariant::Exact;
use roce::{wire::Headers, Nanos, Packet};

/// The packets that rules may delay at a time, for one QP.
const MAX_PACKETS: u32 = 1024;

/// A copy of a packet that is to be sent.
pub(super) struct Outgoing {
    pub(super) headers: Headers,
    pub(super) payload: KVec<u8>,
    pub(super) handle: Option<Arc<AddressHandle>>,
}

pub(super) enum Delayed {
    In(Packet<Batch<'static>>),
    Out(Outgoing),
}

/// Packets leave when they are due, and then in the order in which they came.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Turn {
    due: Nanos,
    number: u64,
}

pub(super) struct DelayQueue {
    /// Its quota is charged for them.
    injector: Arc<Injector>,
    packets: RBTree<Turn, Delayed>,
    ever_pushed: u64,
    count: u32,
}

impl DelayQueue {
    pub(super) fn new(injector: Arc<Injector>) -> Self {
        Self {
            injector,
            packets: RBTree::new(),
            ever_pushed: 0,
            count: 0,
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub(super) fn next_due(&self) -> Option<Nanos> {
        self.packets.keys().next().map(|turn| turn.due)
    }

    /// Keeps `packet` until `due`, unless there is no room.
    pub(super) fn push(&mut self, due: Nanos, packet: Delayed) -> bool {
        let quota = &self.injector.delayed_packets;
        if self.count >= MAX_PACKETS || !quota.take(1) {
            return false;
        }
        let turn = Turn {
            due,
            number: self.ever_pushed,
        };
        let flags = GFP_ATOMIC | __GFP_NOWARN;
        if self
            .packets
            .try_create_and_insert(turn, packet, flags)
            .is_err()
        {
            quota.give_back(1);
            return false;
        }
        self.count = self.count.plus(1);
        self.ever_pushed = self.ever_pushed.plus(1);
        true
    }

    pub(super) fn take_due(&mut self, now: Nanos) -> Option<Delayed> {
        if self.next_due()? > now {
            return None;
        }
        let (_, node) = self.packets.cursor_front_mut()?.remove_current();
        self.count = self.count.minus(1);
        self.injector.delayed_packets.give_back(1);
        let (_, packet) = node.to_key_value();
        Some(packet)
    }
}

impl Drop for DelayQueue {
    fn drop(&mut self) {
        self.injector.delayed_packets.give_back(self.count);
    }
}
