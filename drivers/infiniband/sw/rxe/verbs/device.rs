// SPDX-License-Identifier: GPL-2.0

//! The device as the RDMA core sees it.

mod attributes;
mod performance;

use super::{ah, cq, mr, pd, qp, srq};
use crate::device::{Device, DeviceSetup, Workqueues, PORT};
use crate::finder::{DeviceFinder, Finder};
use crate::link::AddressHandle;
use crate::memory::MkeyTable;
use crate::net::Network;
use crate::numbers::Numbers;
use crate::scheduler::Scheduler;
use crate::{context, counters};
use core::{fmt::Write, net::Ipv6Addr};
use kernel::prelude::*;
use kernel::sync::atomic::{Atomic, Relaxed};
use kernel::sync::Arc;
use rdma::device::{Attribute, Driver, NewDevice};
use rdma::net::NetDevice;
use rdma::netlink::Broadcast;
use rdma::sync::IdTable;
use rdma::verbs::limits::Capabilities;
use rdma::verbs::provider::{Mad, MadOutcome, PortAttributes, PortChanges, Provider};

/// What all devices share.
pub(crate) struct Shared {
    pub(crate) network: Network,
    pub(crate) workqueues: Arc<Workqueues>,
    pub(crate) listeners: Arc<Broadcast>,
    pub(crate) finder: Finder,
    pub(crate) has_loopback: bool,
    pub(crate) has_repeatable_keys: bool,
}

/// A device with all its layers.
pub(crate) struct Rxe {
    pub(super) device: Arc<Device>,
    pub(super) keys: Arc<MkeyTable>,
    pub(super) handles: Arc<IdTable<AddressHandle>>,
    pub(super) scheduler: Arc<Scheduler>,
    pub(super) finder: DeviceFinder,
    port_capabilities: Atomic<u32>,
    /// The count of Q_Key violations when it was last reset.
    qkey_violations_at_reset: Atomic<u64>,
}

impl Rxe {
    fn add(shared: &Shared, new: NewDevice<'_, Self>) -> Result {
        let netdev = new.netdev;
        if netdev.is_vlan() {
            return Err(EPERM);
        }
        let mac = attributes::mac(netdev);
        let setup = DeviceSetup {
            workqueues: shared.workqueues.clone(),
            listeners: shared.listeners.clone(),
            has_loopback: shared.has_loopback,
            profile: shared.finder.profile_for(new.name),
            numbers: Numbers::new(mac, shared.has_repeatable_keys),
        };
        let device = Device::new(new.handle(), setup)?;
        let scheduler = Scheduler::new(device.clone())?;
        let rxe = Self {
            keys: MkeyTable::new(device.clone())?,
            handles: Arc::pin_init(IdTable::new(), GFP_KERNEL)?,
            finder: shared.finder.for_device(&scheduler)?,
            scheduler,
            device,
            port_capabilities: Atomic::new(rdma_sys::IB_UVERBS_PCF_CM_SUP),
            qkey_violations_at_reset: Atomic::new(0),
        };
        let rxe = Arc::new(rxe, GFP_KERNEL)?;
        let port = shared.network.open(netdev, rxe.scheduler.clone())?;
        rxe.device.set_port(port);
        // From here on the port reports changes.
        rxe.device.set_netdev_mtu(netdev.mtu());
        if let Err(error) = rxe.finder.start() {
            rxe.destroy();
            return Err(error);
        }
        new.register(rxe, attributes::guid(mac), &[netdev])
    }

    /// The name of the device's netdev, as the C driver shows it.
    fn show_parent(&self, page: &mut dyn Write) -> Result {
        let name = self.device.handle.netdev(PORT)?.name();
        Ok(page.write_fmt(fmt!("{name}\n"))?)
    }

    /// It is empty unless the device stands in for an adapter.
    fn show_profile(&self, page: &mut dyn Write) -> Result {
        if self.device.profile.is_adapter() {
            writeln!(page, "{}", self.device.profile)?;
        }
        Ok(())
    }

    fn show_strict(&self, page: &mut dyn Write) -> Result {
        Ok(self.finder.show_setting(page)?)
    }

    fn store_strict(&self, text: &[u8]) -> Result {
        self.finder.store_setting(text)
    }
}

impl Driver for Rxe {
    const LINK_TYPE: &'static CStr = c"rxe";
    const DRIVER_ID: u32 = rdma_sys::RDMA_DRIVER_RXE;
    const USER_ABI: u32 = 2;
    const DESCRIPTION: &'static CStr = c"rxe";
    const ATTRIBUTES: &'static [Attribute<Self>] = &[
        Attribute::read_only(c"parent", Self::show_parent),
        Attribute::read_only(c"profile", Self::show_profile),
        Attribute::admin_read_write(c"strict", Self::show_strict, Self::store_strict),
    ];

    type Shared = Shared;

    fn add_link(shared: &Arc<Shared>, new: NewDevice<'_, Self>) -> Result {
        let name = new.name;
        let netdev = new.netdev.name();
        let added = Self::add(shared, new);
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
}

#[vtable]
impl Provider for Rxe {
    const FIRMWARE: &'static CStr = crate::VERSION;

    type Context = context::Context;
    type Pd = pd::Pd;
    type Ah = ah::Ah;
    type Cq = cq::Cq;
    type Srq = srq::Srq;
    type Qp = qp::Qp;
    type Mr = mr::Region;
    type Mw = mr::Window;
    type Counters = counters::Set;

    fn query_device(&self) -> Capabilities {
        attributes::describe(&self.device.profile)
    }

    fn query_port(&self, _port: u32, netdev: &NetDevice, attributes: &mut PortAttributes) {
        self.describe_port(netdev, attributes);
    }

    fn has_roce_v1(&self, _port: u32) -> bool {
        self.device.profile.roce_v1
    }

    fn is_port_down(&self, _port: u32) -> bool {
        self.finder.is_link_down()
    }

    fn modify_port(&self, _port: u32, changes: &PortChanges) {
        let changed = |old: u32| (old | changes.set_capabilities) & !changes.clear_capabilities;
        let flags = &self.port_capabilities;
        let mut old = flags.load(Relaxed);
        while let Err(found) = flags.cmpxchg(old, changed(old), Relaxed) {
            old = found;
        }
        if changes.resets_qkey_violations {
            let so_far = self.device.counters.total(roce::Count::BadQkey);
            self.qkey_violations_at_reset.store(so_far, Relaxed);
        }
    }

    fn add_gid(&self, _port: u32, netdev: &NetDevice, gid: Ipv6Addr) -> Result {
        self.device.port()?.add_gid(netdev, gid)
    }

    fn del_gid(&self, _port: u32, netdev: &NetDevice, gid: Ipv6Addr) {
        if let Ok(port) = self.device.port() {
            port.del_gid(netdev, gid);
        }
    }

    fn read_counters(&self, _port: u32, values: &mut [u64]) {
        self.device.counters.read_unbound(values);
    }

    fn process_mad(&self, _port: u32, mad: &Mad, reply: &mut Mad) -> MadOutcome {
        performance::answer(&self.device.counters, mad, reply)
    }

    fn destroy(&self) {
        self.finder.stop();
        if let Ok(port) = self.device.port() {
            port.close();
        }
    }
}
