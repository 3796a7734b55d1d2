// SPDX-License-Identifier: GPL-2.0

//! The device as the RDMA core sees it.

use super::{performance, Device, Shared};
use crate::{ah, context, counters, cq, key, pd, qp, receive_queue};
use core::net::Ipv6Addr;
use core::sync::atomic::Ordering;
use kernel::prelude::*;
use kernel::sync::Arc;
use rdma::device::{Attributes, NewDevice, PortAttributes, Provider, MAD_SIZE};
use rdma::net::NetDevice;

impl Provider for Device {
    const LINK_TYPE: &'static CStr = c"rxe";
    const DRIVER_ID: u32 = rdma::abi::RDMA_DRIVER_RXE;
    const USER_ABI: u32 = 2;
    const FIRMWARE: &'static CStr = crate::VERSION;
    const DESCRIPTION: &'static CStr = c"rxe";

    type Shared = Shared;
    type Context = context::Context;
    type Pd = pd::Pd;
    type Ah = ah::Ah;
    type Cq = cq::Cq;
    type Srq = receive_queue::ReceiveQueue;
    type Qp = qp::Qp;
    type Mr = key::Key;
    type Mw = key::Key;
    type Counters = counters::Set;

    fn add_link(shared: &Arc<Shared>, new: NewDevice<'_, Self>) -> Result {
        let (name, netdev) = (new.name(), new.netdev());
        let added = if netdev.is_vlan() {
            Err(EPERM)
        } else {
            Self::add(shared, new)
        };
        let netdev = netdev.name();
        match added {
            Ok(()) => pr_info!("{name}: added on {netdev}\n"),
            Err(error) => {
                let why = match error {
                    EPERM => "the netdev is a VLAN; add the link to its parent, whose GIDs include the VLAN's",
                    EEXIST => "the netdev already has an rxe link",
                    ENFILE => "the name is taken by another RDMA device",
                    EADDRINUSE => "another program or driver has UDP port 4791 in this namespace",
                    ENOMEM => "out of memory",
                    _ => "the RDMA core or the network stack refused it",
                };
                pr_warn!("cannot add {name} on {netdev}: {why} ({error:?})\n");
            }
        }
        added
    }

    fn query_device(&self, attributes: &mut Attributes) {
        self.describe(attributes);
    }

    fn set_system_image_guid(&self, guid: u64) {
        self.system_image_guid.store(guid, Ordering::Relaxed);
    }

    fn query_port(&self, netdev: &NetDevice, attributes: &mut PortAttributes) {
        self.describe_port(netdev, attributes);
    }

    fn modify_port(&self, set: u32, clear: u32, reset_qkey_violations: bool) {
        self.port_capabilities.fetch_or(set, Ordering::Relaxed);
        self.port_capabilities.fetch_and(!clear, Ordering::Relaxed);
        if reset_qkey_violations {
            let so_far = self.counters.total(roce::Count::BadQkey);
            self.qkey_violations_forgiven
                .store(so_far, Ordering::Relaxed);
        }
    }

    fn add_gid(&self, netdev: &NetDevice, gid: Ipv6Addr) -> Result {
        self.port()?.add_gid(netdev, gid)
    }

    fn delete_gid(&self, netdev: &NetDevice, gid: Ipv6Addr) {
        if let Ok(port) = self.port() {
            port.del_gid(netdev, gid);
        }
    }

    fn read_counters(&self, values: &mut [u64]) {
        self.counters.read_unbound(values);
    }

    fn answer_mad(&self, request: &[u8; MAD_SIZE], reply: &mut [u8; MAD_SIZE]) -> bool {
        performance::answer(&self.counters, request, reply)
    }

    fn destroy(&self) {
        if let Ok(port) = self.port() {
            port.close();
        }
    }
}
