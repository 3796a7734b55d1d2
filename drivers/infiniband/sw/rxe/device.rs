// SPDX-License-Identifier: GPL-2.0

//! What every layer needs of its RDMA device: the port, the counters, the profile and its events.

use crate::counters::PortCounters;
use crate::events::{Events, LogRate, Subject};
use crate::limits::{ObjectCounts, Quota, DEVICE_PACKET_BYTES};
use crate::net::Port;
use crate::numbers::Numbers;
use kernel::prelude::*;
use kernel::sync::atomic::Atomic;
use kernel::sync::{Arc, SetOnce};
use rdma::device::Handle;
use rdma::net::EncodedHeader;
use rdma::netlink::Broadcast;
use rdma::sync::AccessOnce;
use rdma::work::{UrgentQueue, Workqueue};
use roce::wire::{BTH_LEN, ICRC_LEN};
use rxe_common::event::Kind;
use rxe_common::profile::Profile;

/// The number of a device's one port.
pub(crate) const PORT: u32 = 1;

/// The most that a packet has beside a full payload. That of a WRITE with immediate over IPv6 has
/// the IP and UDP headers, the BTH, a RETH, the immediate data and the ICRC.
const OVERHEAD: u32 = (EncodedHeader::MAX_LEN + BTH_LEN + 16 + 4 + ICRC_LEN) as u32;

/// The largest MTU of InfiniBand that fits that of a network device.
pub(crate) fn port_mtu(netdev_mtu: u32) -> u32 {
    1 << netdev_mtu.saturating_sub(OVERHEAD).clamp(256, 4096).ilog2()
}

/// How the transport must be tuned to time out and retry as `profile` says.
fn transport_config(profile: &Profile) -> roce::Config {
    let own = roce::Config::DEFAULT;
    let min_timeout = roce::timeout_nanos(profile.min_timeout as u8);
    roce::Config {
        min_timeout,
        free_retries: profile.free_retries,
        // A request that waits for a page must be answered before its sender times out.
        silent_page_wait: own
            .silent_page_wait
            .min((min_timeout / 4).saturating_mul(3)),
        ..own
    }
}

/// The workers of all devices. Dropping them sleeps.
pub(crate) struct Workqueues {
    /// Runs the QPs of processes, and never sleeps.
    pub(crate) user: Workqueue,
    /// Does the same in place of their process, when no CPU is idle.
    pub(crate) urgent: UrgentQueue,
    /// Runs the QPs of processes that have to wait for memory.
    pub(crate) fault: Workqueue,
    /// Runs the QPs of kernel consumers, which reclaim may wait for.
    pub(crate) kernel: Workqueue,
    /// Calls the event handlers of QPs, which may wait for any of the others.
    pub(crate) event: Workqueue,
}

impl Workqueues {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self {
            user: Workqueue::cpu_bound(c"rxe_user")?,
            urgent: UrgentQueue::new(c"rxe_urgent")?,
            fault: Workqueue::new(c"rxe_fault")?,
            kernel: Workqueue::for_reclaim(c"rxe_kernel")?,
            event: Workqueue::new(c"rxe_event")?,
        })
    }

    /// Waits for the work of destroyed QPs, which queues no more.
    pub(crate) fn drain(&self) {
        self.urgent.drain();
        for queue in [&self.user, &self.fault, &self.kernel, &self.event] {
            queue.drain();
        }
    }
}

/// What a device is made with.
pub(crate) struct DeviceSetup {
    pub(crate) workqueues: Arc<Workqueues>,
    pub(crate) listeners: Arc<Broadcast>,
    pub(crate) has_loopback: bool,
    pub(crate) profile: Profile,
    pub(crate) numbers: Numbers,
}

#[pin_data]
pub(crate) struct Device {
    pub(crate) handle: Handle,
    pub(crate) workqueues: Arc<Workqueues>,
    /// Packets between its own QPs skip the network.
    pub(crate) has_loopback: bool,
    pub(crate) profile: Profile,
    /// The values that tune the transport of all its QPs.
    pub(crate) transport: roce::Config,
    pub(crate) numbers: Numbers,
    pub(crate) objects: ObjectCounts,
    /// The memory of received packets that QPs hold.
    pub(crate) packet_bytes: Quota,
    pub(crate) counters: PortCounters,
    port: SetOnce<Port>,
    /// The port's MTU in bytes.
    mtu: Atomic<u32>,
    #[pin]
    pub(crate) events: Events,
}

impl Device {
    pub(crate) fn new(handle: Handle, setup: DeviceSetup) -> Result<Arc<Self>> {
        let DeviceSetup {
            workqueues,
            listeners,
            has_loopback,
            profile,
            numbers,
        } = setup;
        let transport = transport_config(&profile);
        if !transport.is_valid() {
            return Err(EINVAL);
        }
        let objects = ObjectCounts::new(&profile);
        let device = try_pin_init!(Self {
            handle,
            workqueues,
            has_loopback,
            profile,
            transport,
            numbers,
            objects,
            packet_bytes: Quota::new(DEVICE_PACKET_BYTES),
            counters: PortCounters::new()?,
            port: SetOnce::new(),
            mtu: Atomic::new(0),
            events <- Events::new(listeners),
        });
        Arc::pin_init(device, GFP_KERNEL)
    }

    pub(crate) fn set_port(&self, port: Port) {
        self.port.populate(port);
    }

    pub(crate) fn port(&self) -> Result<&Port> {
        self.port.as_ref().ok_or(ENODEV)
    }

    /// The port's MTU in bytes.
    #[inline]
    pub(crate) fn mtu(&self) -> u32 {
        self.mtu.read_once()
    }

    pub(crate) fn set_netdev_mtu(&self, mtu: u32) {
        self.mtu.write_once(port_mtu(mtu));
    }

    /// Emits an event of this device. Not for use with interrupts off.
    #[cold]
    #[inline(never)]
    pub(crate) fn report(&self, subject: &Subject, kind: Kind<'_>, rate: LogRate) {
        let name = self.handle.name();
        let event = subject.event(name.as_bytes(), kind);
        self.events.emit(&event, rate, &self.counters);
    }
}
