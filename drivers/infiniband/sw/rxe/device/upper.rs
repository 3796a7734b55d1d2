// SPDX-License-Identifier: GPL-2.0

//! The device as the network layer sees it.

use super::Device;
use crate::counters::Count;
use crate::net::{self, Delivery, Upper};
use crate::qp::{Payload, Signal};
use core::sync::atomic::Ordering;
use kernel::sync::rcu;

impl net::Counters for Device {
    fn count(&self, count: net::Count, amount: u64) {
        self.counters.add(count, amount);
    }
}

impl Upper for Device {
    fn has_qp(&self, qpn: u32) -> bool {
        self.qps.get(qpn).is_some()
    }

    fn receive(&self, qpn: u32, delivery: Delivery, reading: &rcu::Guard) {
        match self.qps.find(qpn, reading) {
            Some(qp) => qp.deliver(Payload::Wire(delivery)),
            None => self.counters.add(Count::NoQp, delivery.packets()),
        }
    }

    fn receive_multicast(&self, delivery: Delivery, reading: &rcu::Guard) {
        let members = self.groups.members(delivery.destination());
        if members
            .iter()
            .map(|qpn| self.receive(qpn, delivery.clone(), reading))
            .count()
            == 0
        {
            self.counters.add(Count::NoQp, delivery.packets());
        }
    }

    fn path_changed(&self, qpn: u32) {
        if let Some(qp) = self.qps.get(qpn) {
            qp.kick(Signal::PathChanged);
        }
    }

    fn link_changed(&self, mtu: u32) {
        self.mtu
            .store(super::attributes::mtu(mtu), Ordering::Relaxed);
    }

    fn link_removed(&self) {
        self.handle.unregister_later();
    }
}
