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
use roce::invariant::holds;

/// Marks a free place among a group's members. No QP has this number.
const FREE: u32 = 0;

/// The numbers of a group's QPs.
#[derive(Clone, Copy)]
pub(crate) struct Members([u32; MULTICAST_MEMBERS]);

impl Members {
    const NONE: Self = Self([FREE; MULTICAST_MEMBERS]);

    pub(crate) fn iter(&self) -> impl Iterator<Item = u32> + '_ {
        self.0.iter().copied().filter(|&qpn| qpn != FREE)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.iter().next().is_none()
    }

    /// Adds `qpn` unless it is a member already. Fails with `ENOMEM` if the group is full.
    fn add(&mut self, qpn: u32) -> Result {
        if !self.0.contains(&qpn) {
            *self.place_of(FREE).ok_or(ENOMEM)? = qpn;
        }
        Ok(())
    }

    /// Removes `qpn`. Fails with `EINVAL` if it is not a member.
    fn remove(&mut self, qpn: u32) -> Result {
        *self.place_of(qpn).ok_or(EINVAL)? = FREE;
        Ok(())
    }

    fn place_of(&mut self, qpn: u32) -> Option<&mut u32> {
        self.0.iter_mut().find(|place| **place == qpn)
    }
}

struct Group {
    members: Members,
    _joined: Membership,
}

/// The multicast groups of one device, by their GIDs.
#[pin_data]
pub(crate) struct Groups {
    /// Serializes changes. Joining or leaving a group sleeps, so the lock of `groups` cannot do
    /// that.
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

    /// A copy of the members of group `gid`, which can be used without a lock.
    pub(crate) fn members(&self, gid: Ipv6Addr) -> Members {
        match self.groups.lock().get(&gid) {
            Some(group) => group.members,
            None => Members::NONE,
        }
    }

    /// Attaches QP `qpn` to group `gid`, which `port` joins for its first member.
    ///
    /// Attaching a QP twice is not an error, and one detachment undoes it.
    pub(crate) fn attach(&self, port: &Port, gid: Ipv6Addr, qpn: u32) -> Result {
        let _changing = self.changing.lock();
        if let Some(group) = self.groups.lock().get_mut(&gid) {
            return group.members.add(qpn);
        }
        // Only a holder of `changing` takes from the count, so this place stays free.
        if self.count.free() == 0 {
            return Err(ENOMEM);
        }
        let mut group = Group {
            members: Members::NONE,
            _joined: port.join(gid)?,
        };
        group.members.add(qpn)?;
        let node = RBTreeNode::new(gid, group, GFP_KERNEL_ACCOUNT)?;
        holds(self.count.take(1));
        self.groups.lock().insert(node);
        Ok(())
    }

    /// Detaches QP `qpn` from group `gid`. The port leaves the group with its last member.
    pub(crate) fn detach(&self, gid: Ipv6Addr, qpn: u32) -> Result {
        let _changing = self.changing.lock();
        let mut groups = self.groups.lock();
        let members = &mut groups.get_mut(&gid).ok_or(EINVAL)?.members;
        members.remove(qpn)?;
        if members.is_empty() {
            let group = groups.remove_node(&gid);
            // Dropping the group leaves it, which sleeps. So release the spinlock first.
            drop(groups);
            drop(group);
            self.count.give_back(1);
        }
        Ok(())
    }
}
