// SPDX-License-Identifier: GPL-2.0

//! What the network layer knows of the device above a port.

use super::count::{Count, Counters};
use super::rx_batch::RxBatch;
use kernel::sync::{rcu, Arc};
use rdma::sync::RcuCell;

/// The RDMA device above a port.
pub(crate) trait Upper: Counters + Send + Sync {
    /// Whether QP `qpn` exists. This is asked only when several ports have a packet's address.
    fn has_qp(&self, qpn: u32) -> bool;

    /// Takes packets for QP `qpn`. This runs in a softirq.
    fn receive(&self, qpn: u32, batch: RxBatch, rcu: &rcu::Guard);

    /// Takes packets for a multicast group, whether or not it was joined. This runs in a softirq.
    fn receive_multicast(&self, batch: RxBatch, rcu: &rcu::Guard);

    /// Tells the stalled QP `qpn` that its path has changed, and may work now. This must not sleep.
    fn path_changed(&self, qpn: u32);

    /// Reports that the port's netdev has changed its state or its MTU.
    ///
    /// This runs under the RTNL lock, and must not call back into the network layer.
    fn link_changed(&self, mtu: u32);

    /// Reports that the port's netdev is being deleted or is leaving its namespace. The kernel
    /// repeats that until the port is closed.
    ///
    /// This runs under the RTNL lock, and must not call back into the network layer.
    fn link_removed(&self);
}

/// Holds a port's device until the port is closed. The cell's address identifies the port.
pub(super) type UpperCell = RcuCell<Arc<dyn Upper>>;

impl Counters for UpperCell {
    fn count(&self, count: Count, amount: u64) {
        if let Some(upper) = self.get(&rcu::read_lock()) {
            upper.count(count, amount);
        }
    }
}
