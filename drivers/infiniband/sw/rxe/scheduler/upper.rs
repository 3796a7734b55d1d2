// SPDX-License-Identifier: GPL-2.0

//! The device as the network layer sees it.

use super::Scheduler;
use crate::counters::Count;
use crate::engine::Signal;
use crate::link::Batch;
use crate::net::{self, RxBatch, Upper};
use kernel::sync::rcu;

impl net::Counters for Scheduler {
    fn count(&self, count: net::Count, amount: u64) {
        self.device.counters.add(count, amount);
    }
}

impl Upper for Scheduler {
    fn has_qp(&self, qpn: u32) -> bool {
        self.tasks.get(qpn).is_some()
    }

    fn receive(&self, qpn: u32, batch: RxBatch, rcu: &rcu::Guard) {
        match self.tasks.find(qpn, rcu) {
            Some(task) => task.run_in_softirq(Batch::Wire(batch)),
            None => self.device.counters.add(Count::NoQp, batch.packets()),
        }
    }

    fn receive_multicast(&self, batch: RxBatch, rcu: &rcu::Guard) {
        let members = self.groups.members(batch.destination());
        if members.is_empty() {
            self.device.counters.add(Count::NoQp, batch.packets());
        }
        for qpn in members.iter() {
            self.receive(qpn, batch.clone(), rcu);
        }
    }

    fn path_changed(&self, qpn: u32) {
        if let Some(task) = self.tasks.get(qpn) {
            task.signal(Signal::PathChanged);
        }
    }

    fn link_changed(&self, mtu: u32) {
        self.device.set_netdev_mtu(mtu);
    }

    fn link_removed(&self) {
        self.device.handle.unregister_later();
    }
}
