// SPDX-License-Identifier: GPL-2.0

//! What `ibv_devinfo` shows.

use super::Rxe;
use crate::device::port_mtu;
use crate::limits::{DeviceLimits, GIDS, MULTICAST_MEMBERS};
use kernel::page::PAGE_SIZE;
use kernel::sync::atomic::Relaxed;
use rdma::net::NetDevice;
use rdma::verbs::provider::{Attributes, Capabilities, Feature, Odp, PortAttributes};
use rdma::verbs::qp;
use roce::invariant::Exact;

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

pub(super) fn describe(device: &mut Attributes, limits: &DeviceLimits) -> Capabilities {
    device.fw_ver = crate::VERSION_NUMBER;
    device.vendor_id = 0xff_ffff;
    device.max_mr_size = u64::MAX;
    device.page_size_cap = 0xffff_f000 & !(PAGE_SIZE as u64).wrapping_sub(1);
    device.max_fast_reg_page_list_len = limits.fast_region_pages;
    device.max_pkeys = 1;
    device.local_ca_ack_delay = 15;

    device.max_pd = limits.objects;
    device.max_ah = limits.objects;
    device.max_cq = limits.objects;
    device.max_srq = limits.objects;
    device.max_qp = limits.objects;
    device.max_mr = limits.objects;
    device.max_mw = limits.objects;
    device.max_send_sge = limits.sges;
    device.max_recv_sge = limits.sges;
    device.max_sge_rd = limits.sges;
    device.max_srq_sge = limits.sges;
    device.max_qp_wr = limits.queue_depth;
    device.max_srq_wr = limits.queue_depth;
    device.max_cqe = limits.cq_entries;
    device.max_qp_rd_atom = limits.reads.into();
    device.max_qp_init_rd_atom = limits.reads.into();
    device.max_res_rd_atom = limits.objects.times(limits.reads.into());
    device.max_mcast_grp = limits.multicast_groups;
    device.max_mcast_qp_attach = MULTICAST_MEMBERS as u32;
    device.max_total_mcast_qp_attach = limits.multicast_groups.times(MULTICAST_MEMBERS as u32);

    let counters = Feature::BadPkeyCounter | Feature::BadQkeyCounter;
    let port = Feature::AvPortEnforce | Feature::PortActiveEvent | Feature::SystemImageGuid;
    let memory = Feature::FastRegistration | Feature::Window | Feature::WindowType2b;
    let flush = Feature::FlushGlobal | Feature::FlushPersistent | Feature::AtomicWrite;
    let ud = Odp::Send | Odp::Receive | Odp::SrqReceive;
    let rc = ud | Odp::Write | Odp::Read | Odp::Atomic | Odp::Flush | Odp::AtomicWrite;
    Capabilities {
        features: counters | port | memory | flush | Feature::RnrNak | Feature::SrqResize,
        atomics: true,
        odp: Some([rc, ud | Odp::Write, ud]),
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
