// SPDX-License-Identifier: GPL-2.0

//! Keeps packets that arrived before their turn, until the missing ones have come.

use super::inbox::{Inbox, InboxFull};
use super::Batch;
use kernel::alloc::Flags;
use kernel::prelude::*;
use kernel::rbtree::{RBTree, RBTreeNode};
use roce::{Packet, Psn, PsnSpace};

/// A packet is copied out of a socket buffer that takes more than this many times its payload.
const MAX_OVERHEAD: usize = 4;

type ByPsn = RBTree<u32, Packet<Batch<'static>>>;

/// One QP's packets that wait for an earlier PSN.
///
/// Their memory is charged to the QP's inbox, so [clear](Self::clear_all) this before dropping it.
#[derive(Default)]
pub(crate) struct ReorderBuffer {
    requests: ByPsn,
    responses: ByPsn,
}

impl ReorderBuffer {
    fn packets(&mut self, space: PsnSpace) -> &mut ByPsn {
        match space {
            PsnSpace::Requests => &mut self.requests,
            PsnSpace::Responses => &mut self.responses,
        }
    }

    /// Keeps the first packet of `packet`, in place of any other with its PSN.
    ///
    /// Fails if memory is short, or if `inbox` may hold no more.
    pub(crate) fn insert(
        &mut self,
        inbox: &Inbox,
        space: PsnSpace,
        packet: &Packet<Batch<'_>>,
    ) -> Result {
        let flags = GFP_ATOMIC | __GFP_NOWARN;
        let kept = share_or_copy(packet, flags)?;
        let cost = kept.payload.cost();
        let node = RBTreeNode::new(packet.headers.psn.get(), kept, flags)?;
        inbox.charge(cost).map_err(|InboxFull| ENOBUFS)?;
        if let Some(replaced) = self.packets(space).insert(node) {
            let (_, replaced) = replaced.to_key_value();
            inbox.uncharge(replaced.payload.cost());
        }
        Ok(())
    }

    /// Takes out the packet with `psn`, if it has been kept.
    pub(crate) fn remove(
        &mut self,
        inbox: &Inbox,
        space: PsnSpace,
        psn: Psn,
    ) -> Option<Packet<Batch<'static>>> {
        let packet = self.packets(space).remove(&psn.get())?;
        inbox.uncharge(packet.payload.cost());
        Some(packet)
    }

    /// Drops the packets of `space`.
    pub(crate) fn clear(&mut self, inbox: &Inbox, space: PsnSpace) {
        for packet in core::mem::take(self.packets(space)).values() {
            inbox.uncharge(packet.payload.cost());
        }
    }

    pub(crate) fn clear_all(&mut self, inbox: &Inbox) {
        self.clear(inbox, PsnSpace::Requests);
        self.clear(inbox, PsnSpace::Responses);
    }
}

/// The first packet of `packet` in a form that can be kept.
///
/// It stays in its socket buffer unless that would hold on to far more memory than a copy.
fn share_or_copy(packet: &Packet<Batch<'_>>, flags: Flags) -> Result<Packet<Batch<'static>>> {
    match &packet.payload {
        Batch::Wire(wire) if wire.truesize() / MAX_OVERHEAD <= packet.len as usize => Ok(Packet {
            headers: packet.headers,
            len: packet.len,
            count: 1,
            congested: false,
            payload: Batch::Wire(wire.clone()),
        }),
        _ => Batch::detach(packet, flags),
    }
}
