// SPDX-License-Identifier: GPL-2.0

//! Which port takes which packets.

use super::local::Local;
use super::{Count, Delivery, Port};
use core::net::IpAddr;
use kernel::prelude::*;
use kernel::sync::{rcu, Arc};
use rdma::net::{Arrival, Incoming, Interface, NamespaceId};

/// A snapshot of the ports and their addresses, read under RCU. It may list closed ports and dead
/// addresses.
pub(super) struct Table {
    ports: KVVec<Arc<Port>>,
    /// In the order of [`Local::key`].
    locals: KVVec<Arc<Local>>,
}

impl Table {
    /// `locals` must be in order.
    pub(super) fn new<'a>(
        ports: impl Iterator<Item = &'a Arc<Port>>,
        locals: impl Iterator<Item = &'a Arc<Local>>,
    ) -> Result<Self> {
        let (ports, locals) = (collect(ports)?, collect(locals)?);
        Ok(Self { ports, locals })
    }

    pub(super) fn ports(&self) -> &[Arc<Port>] {
        &self.ports
    }

    /// The entries for `address`, as it is meant on `interface`.
    pub(super) fn find(
        &self,
        interface: Interface,
        address: IpAddr,
    ) -> impl Iterator<Item = &Arc<Local>> {
        let key = (interface.namespace, address);
        let first = self.locals.partition_point(|local| local.key() < key);
        (self.locals.iter().skip(first))
            .take_while(move |local| local.key() == key)
            .filter(move |local| local.is_valid_on(interface))
    }

    /// Passes the packets to their ports, in one piece for each run with one destination QP.
    pub(super) fn dispatch(&self, incoming: Incoming, arrival: Arrival, reading: &rcu::Guard) {
        let Arrival { interface, .. } = arrival;
        let on_link = || (self.ports_on(interface)).filter_map(|port| port.upper(reading));
        let mut rest = match Delivery::new(incoming, arrival) {
            Ok(delivery) => Some(delivery),
            Err(packets) => {
                return on_link().for_each(|upper| upper.count(Count::RcvdMalformed, packets));
            }
        };
        while let Some(mut run) = rest {
            let destination = run.destination().to_canonical();
            if destination.is_multicast() {
                return on_link().for_each(|upper| upper.receive_multicast(run.clone(), reading));
            }
            let qpn;
            (qpn, rest) = run.split_run();
            let port = self.choose(interface, destination, qpn, reading);
            match (port.and_then(|port| port.upper(reading)), qpn) {
                (Some(upper), Some(qpn)) => upper.receive(qpn, run, reading),
                (Some(upper), None) => upper.count(Count::RcvdMalformed, run.packets()),
                (None, _) => {
                    on_link().for_each(|upper| upper.count(Count::RcvdUnknownGid, run.packets()));
                }
            }
        }
    }

    /// The port for a unicast packet.
    ///
    /// As in the rest of the stack, a packet may arrive on any interface: one from this host comes
    /// by `lo`. Several ports have the address if they are below one bond or bridge.
    fn choose(
        &self,
        interface: Interface,
        address: IpAddr,
        qpn: Option<u32>,
        reading: &rcu::Guard,
    ) -> Option<&Port> {
        let merit = |local: &Local| {
            let upper = local.port.upper(reading).zip(qpn);
            let has_qp = upper.is_some_and(|(upper, qpn)| upper.has_qp(qpn));
            (local.interface == interface, has_qp, local.is_listed())
        };
        let better = |a, b| core::cmp::max_by_key(a, b, |local: &&Arc<Local>| merit(local));
        Some(&self.find(interface, address).reduce(better)?.port)
    }

    /// The ports that have an address on `interface`.
    fn ports_on(&self, interface: Interface) -> impl Iterator<Item = &Arc<Port>> {
        let neighbours = self.in_namespace(interface.namespace);
        self.ports.iter().filter(move |port| {
            (neighbours.iter()).any(|local| local.interface == interface && local.belongs_to(port))
        })
    }

    fn in_namespace(&self, namespace: NamespaceId) -> &[Arc<Local>] {
        let start = self.locals.partition_point(|l| l.key().0 < namespace);
        let end = self.locals.partition_point(|l| l.key().0 <= namespace);
        self.locals.get(start..end).unwrap_or_default()
    }
}

fn collect<'a, T: 'a>(items: impl Iterator<Item = &'a Arc<T>>) -> Result<KVVec<Arc<T>>> {
    let mut collected = KVVec::new();
    for item in items {
        collected.push(item.clone(), GFP_KERNEL)?;
    }
    Ok(collected)
}
