// SPDX-License-Identifier: GPL-2.0

//! Which QPs are attached to which multicast groups.

use crate::limits::{Quota, MULTICAST_MEMBERS};
use crate::net::{Membership, Port};
use core::net::Ipv6Addr;
use kernel::prelude::*;
use kernel::rbtree::{RBTree, RBTreeNode};
use kernel::sync::{new_mutex, Mutex};
use rdma::new_bh_lock;
use rdma::sync::BhLock;

/// The numbers of a group's QPs. Zero, which no QP has, marks a free place.
#[derive(Clone, Copy)]
pub(crate) struct Members([u32; MULTICAST_MEMBERS]);

impl Members {
    const NONE: Self = Self([0; MULTICAST_MEMBERS]);

    pub(crate) fn iter(&self) -> impl Iterator<Item = u32> + '_ {
        self.0.iter().copied().filter(|&qpn| qpn != 0)
    }

    fn replace(&mut self, old: u32, new: u32) -> bool {
        let place = self.0.iter_mut().find(|place| **place == old);
        place.map(|place| *place = new).is_some()
    }
}

struct Group {
    members: Members,
    _joined: Membership,
}

#[pin_data]
pub(crate) struct Groups {
    /// Held while a group is joined or left, which sleeps.
    #[pin]
    changing: Mutex<()>,
    #[pin]
    groups: BhLock<RBTree<Ipv6Addr, Group>>,
    count: Quota,
}

impl Groups {
    pub(crate) fn new(most_groups: u32) -> impl PinInit<Self> {
        pin_init!(Self {
            changing <- new_mutex!(()),
            groups <- new_bh_lock!(RBTree::new()),
            count: Quota::new(most_groups),
        })
    }

    pub(crate) fn members(&self, gid: Ipv6Addr) -> Members {
        (self.groups.lock().get(&gid)).map_or(Members::NONE, |group| group.members)
    }

    /// Attaching a QP twice is not an error, and one detachment undoes it.
    pub(crate) fn attach(&self, port: &Port, gid: Ipv6Addr, qpn: u32) -> Result {
        let _changing = self.changing.lock();
        if let Some(Group { members, .. }) = self.groups.lock().get_mut(&gid) {
            let attached = members.replace(qpn, qpn) || members.replace(0, qpn);
            return if attached { Ok(()) } else { Err(ENOMEM) };
        }
        let node = self.count.admit(|| {
            let mut group = Group {
                members: Members::NONE,
                _joined: port.join(gid)?,
            };
            group.members.replace(0, qpn);
            RBTreeNode::new(gid, group, GFP_KERNEL_ACCOUNT)
        })?;
        self.groups.lock().insert(node);
        Ok(())
    }

    pub(crate) fn detach(&self, gid: Ipv6Addr, qpn: u32) -> Result {
        let _changing = self.changing.lock();
        let mut groups = self.groups.lock();
        let members = &mut groups.get_mut(&gid).ok_or(EINVAL)?.members;
        if !members.replace(qpn, 0) {
            return Err(EINVAL);
        }
        if members.iter().next().is_none() {
            let group = groups.remove_node(&gid);
            drop(groups);
            drop(group);
            self.count.give_back(1);
        }
        Ok(())
    }
}
