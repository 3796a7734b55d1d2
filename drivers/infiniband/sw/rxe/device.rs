// SPDX-License-Identifier: GPL-2.0

//! What every layer needs of its RDMA device: the port, the counters, the limits and the log.

use crate::counters::PortCounters;
use crate::faults::Injector;
use crate::limits::{ObjectCounts, Quota, DEVICE_PACKET_BYTES};
use crate::net::Port;
use crate::numbers::Numbers;
use kernel::prelude::*;
use kernel::sync::atomic::Atomic;
use kernel::sync::{Arc, SetOnce};
use rdma::device::Handle;
use rdma::net::EncodedHeader;
use rdma::ratelimit::RateLimit;
use rdma::sync::AccessOnce;
use rdma::work::{UrgentQueue, Workqueue};
use roce::wire::{BTH_LEN, ICRC_LEN};

/// The number of a device's one port.
pub(crate) const PORT: u32 = 1;

/// The most that a packet has beside a full payload. That of a WRITE with immediate over IPv6 has
/// the IP and UDP headers, the BTH, a RETH, the immediate data and the ICRC.
const OVERHEAD: u32 = (EncodedHeader::MAX_LEN + BTH_LEN + 16 + 4 + ICRC_LEN) as u32;

/// The largest MTU of InfiniBand that fits that of a network device.
pub(crate) fn port_mtu(netdev_mtu: u32) -> u32 {
    1 << netdev_mtu.saturating_sub(OVERHEAD).clamp(256, 4096).ilog2()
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
        [&self.user, &self.fault, &self.kernel, &self.event].map(Workqueue::drain);
    }
}

#[pin_data]
pub(crate) struct Device {
    pub(crate) handle: Handle,
    pub(crate) workqueues: Arc<Workqueues>,
    /// Packets between its own QPs skip the network.
    pub(crate) has_loopback: bool,
    pub(crate) numbers: Numbers,
    pub(crate) objects: ObjectCounts,
    /// The memory of received packets that QPs hold.
    pub(crate) packet_bytes: Quota<DEVICE_PACKET_BYTES>,
    pub(crate) counters: PortCounters,
    port: SetOnce<Port>,
    /// The port's MTU in bytes.
    mtu: Atomic<u32>,
    #[pin]
    pub(crate) injector: Injector,
    #[pin]
    log_limit: RateLimit,
}

impl Device {
    pub(crate) fn new(
        handle: Handle,
        workqueues: Arc<Workqueues>,
        has_loopback: bool,
        numbers: Numbers,
    ) -> Result<Arc<Self>> {
        let device = try_pin_init!(Self {
            handle,
            workqueues,
            has_loopback,
            numbers,
            objects: ObjectCounts::default(),
            packet_bytes: Quota::default(),
            counters: PortCounters::new()?,
            port: SetOnce::new(),
            mtu: Atomic::new(0),
            injector <- Injector::new(),
            log_limit <- RateLimit::new(c"rdma_rxe", 5, 50),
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

    /// Logs a line that names the device, unless there have been too many. Not for use with
    /// interrupts off.
    #[cold]
    pub(crate) fn log(&self, message: core::fmt::Arguments<'_>) {
        if self.log_limit.allows() {
            pr_warn!("{}\n", format_args!("{}: {message}", self.handle.name()));
        }
    }
}
