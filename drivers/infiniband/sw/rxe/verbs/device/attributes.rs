// SPDX-License-Identifier: GPL-2.0

//! What `ibv_devinfo` shows.

use super::Rxe;
use crate::device::port_mtu;
use crate::limits::{DeviceLimits, GIDS, MULTICAST_MEMBERS};
use core::num::{NonZeroU32, NonZeroU64};
use kernel::page::PAGE_SIZE;
use kernel::sync::atomic::Relaxed;
use rdma::net::NetDevice;
use rdma::verbs::limits::{Capabilities, Feature, Limits, Odp, OdpCapabilities};
use rdma::verbs::provider::PortAttributes;
use rdma::verbs::qp;
use roce::invariant::{Exact, OrWarn};

/// The netdev's hardware address, or a random one if it has none.
pub(super) fn mac(netdev: &NetDevice) -> [u8; 6] {
    netdev.mac().unwrap_or_else(|| {
        let [b, c, ..] = rdma::random_u32().to_ne_bytes();
        let [d, e, f, _] = rdma::random_u32().to_ne_bytes();
        [0x02, b, c, d, e, f]
    })
}

/// The modified EUI-64 of a hardware address, in network order.
pub(super) fn guid([a, b, c, d, e, f]: [u8; 6]) -> u64 {
    u64::from_ne_bytes([a ^ 0x02, b, c, 0xff, 0xfe, d, e, f])
}

/// A limit without which the device would be of no use.
fn nonzero(limit: u32) -> NonZeroU32 {
    NonZeroU32::new(limit).or_warn().unwrap_or(NonZeroU32::MIN)
}

fn describe_limits(limits: &DeviceLimits) -> Limits {
    Limits {
        max_pd: limits.objects,
        max_ah: limits.objects,
        max_cq: limits.objects,
        max_srq: limits.objects,
        max_qp: limits.objects,
        max_mr: limits.objects,
        max_mw: limits.objects,
        max_cqe: nonzero(limits.cq_entries),
        max_qp_wr: nonzero(limits.queue_depth),
        max_srq_wr: nonzero(limits.queue_depth),
        max_send_sge: nonzero(limits.sges),
        max_sge_rd: nonzero(limits.sges),
        max_recv_sge: nonzero(limits.sges),
        max_srq_sge: nonzero(limits.sges),
        max_fast_reg_page_list_len: nonzero(limits.fast_region_pages),
        max_qp_rd_atom: limits.reads.into(),
        max_qp_init_rd_atom: limits.reads.into(),
        max_res_rd_atom: limits.objects.times(limits.reads.into()),
        max_mcast_grp: limits.multicast_groups,
        max_mcast_qp_attach: MULTICAST_MEMBERS as u32,
        max_total_mcast_qp_attach: limits.multicast_groups.times(MULTICAST_MEMBERS as u32),
    }
}

pub(super) fn describe(limits: &DeviceLimits) -> Capabilities {
    // Each power of two from the kernel's page size to 2 GiB.
    let page_sizes = u64::from(u32::MAX) & !(PAGE_SIZE as u64).wrapping_sub(1);
    let counters = Feature::BadPkeyCounter | Feature::BadQkeyCounter;
    let port = Feature::AvPortEnforce | Feature::PortActiveEvent | Feature::SystemImageGuid;
    let memory = Feature::FastRegistration | Feature::Window | Feature::WindowType2b;
    let flush = Feature::FlushGlobal | Feature::FlushPersistent | Feature::AtomicWrite;
    let ud = Odp::Send | Odp::Receive | Odp::SrqReceive;
    let rc = ud | Odp::Write | Odp::Read | Odp::Atomic | Odp::Flush | Odp::AtomicWrite;
    Capabilities {
        fw_ver: crate::VERSION_NUMBER,
        vendor_id: 0xff_ffff,
        max_mr_size: u64::MAX,
        page_size_cap: NonZeroU64::new(page_sizes)
            .or_warn()
            .unwrap_or(NonZeroU64::MAX),
        local_ca_ack_delay: 15,
        limits: describe_limits(limits),
        features: counters | port | memory | flush | Feature::RnrNak | Feature::SrqResize,
        has_atomics: true,
        odp: Some(OdpCapabilities {
            rc,
            uc: ud | Odp::Write,
            ud,
        }),
    }
}

impl Rxe {
    pub(super) fn describe_port(&self, netdev: &NetDevice, port: &mut PortAttributes) {
        port.max_mtu = *qp::Attributes::MTUS.end();
        // `IB_MTU_256` is 1.
        port.active_mtu = (port_mtu(netdev.mtu()) >> 7).ilog2();
        port.gid_tbl_len = GIDS;
        port.max_msg_sz = roce::MAX_MESSAGE;
        port.port_cap_flags = self.port_capabilities.load(Relaxed);
        let saturate = |count: u64| u32::try_from(count).unwrap_or(u32::MAX);
        let counters = &self.device.counters;
        let reset = self.qkey_violations_at_reset.load(Relaxed);
        port.bad_pkey_cntr = saturate(counters.total(roce::Count::BadPkey));
        port.qkey_viol_cntr = saturate(counters.total(roce::Count::BadQkey).saturating_sub(reset));
    }
}
