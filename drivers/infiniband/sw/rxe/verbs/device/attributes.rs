// SPDX-License-Identifier: GPL-2.0

//! What `ibv_devinfo` shows.

use super::Rxe;
use crate::device::port_mtu;
use crate::limits::{FAST_REGION_PAGES, MULTICAST_MEMBERS};
use core::num::{NonZeroU32, NonZeroU64};
use kernel::page::PAGE_SIZE;
use kernel::sync::atomic::Relaxed;
use rdma::net::NetDevice;
use rdma::verbs::limits::{Atomics, Capabilities, Feature, Features, Limits, Odp, OdpCapabilities};
use rdma::verbs::provider::PortAttributes;
use rdma::verbs::qp;
use roce::invariant::{Exact, OrWarn};
use rxe_common::profile::Profile;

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

fn describe_limits(profile: &Profile) -> Limits {
    let members = if profile.max_mcast_grp > 0 {
        MULTICAST_MEMBERS as u32
    } else {
        0
    };
    Limits {
        max_pd: profile.max_pd,
        max_ah: profile.max_ah,
        max_cq: profile.max_cq,
        max_srq: profile.max_srq,
        max_qp: profile.max_qp,
        max_mr: profile.max_mr,
        max_mw: profile.max_mw,
        max_cqe: nonzero(profile.max_cqe),
        max_qp_wr: nonzero(profile.max_qp_wr),
        max_srq_wr: nonzero(profile.max_srq_wr),
        max_send_sge: nonzero(profile.max_sge),
        max_sge_rd: nonzero(profile.max_sge_rd),
        max_recv_sge: nonzero(profile.max_recv_sge),
        max_srq_sge: nonzero(profile.max_srq_sge),
        max_fast_reg_page_list_len: nonzero(FAST_REGION_PAGES),
        max_qp_rd_atom: profile.max_qp_rd_atom,
        max_qp_init_rd_atom: profile.max_qp_init_rd_atom,
        max_res_rd_atom: profile.max_qp.times(profile.max_qp_rd_atom),
        max_mcast_grp: profile.max_mcast_grp,
        max_mcast_qp_attach: members,
        max_total_mcast_qp_attach: profile.max_mcast_grp.times(members),
    }
}

fn describe_features(profile: &Profile) -> Features {
    let counters = Feature::BadPkeyCounter | Feature::BadQkeyCounter;
    let port = Feature::AvPortEnforce | Feature::PortActiveEvent | Feature::SystemImageGuid;
    let mut features = counters | port | Feature::RnrNak | Feature::FastRegistration;
    if profile.max_mw > 0 {
        features |= Feature::Window | Feature::WindowType2b;
    }
    if profile.memory_placement {
        features |= Feature::FlushGlobal | Feature::FlushPersistent | Feature::AtomicWrite;
    }
    if profile.max_srq > 0 && profile.srq_resize {
        features |= Feature::SrqResize;
    }
    features
}

fn describe_odp(profile: &Profile) -> OdpCapabilities {
    let ud = Odp::Send | Odp::Receive | Odp::SrqReceive;
    let mut rc = ud | Odp::Write | Odp::Read;
    if profile.atomics {
        rc |= Odp::Atomic;
    }
    if profile.memory_placement {
        rc |= Odp::Flush | Odp::AtomicWrite;
    }
    OdpCapabilities {
        rc,
        uc: ud | Odp::Write,
        ud,
    }
}

pub(super) fn describe(profile: &Profile) -> Capabilities {
    // Each power of two from the kernel's page size to 2 GiB.
    let page_sizes = u64::from(u32::MAX) & !(PAGE_SIZE as u64).wrapping_sub(1);
    let atomics = if !profile.atomics {
        Atomics::None
    } else if profile.global_atomics {
        // They are the CPU's own instructions, so this is as true as the other.
        Atomics::Global
    } else {
        Atomics::Device
    };
    Capabilities {
        fw_ver: crate::VERSION_NUMBER,
        vendor_id: profile.vendor_id,
        vendor_part_id: profile.vendor_part_id,
        max_mr_size: u64::MAX,
        page_size_cap: NonZeroU64::new(page_sizes)
            .or_warn()
            .unwrap_or(NonZeroU64::MAX),
        local_ca_ack_delay: 15,
        limits: describe_limits(profile),
        features: describe_features(profile),
        atomics,
        odp: profile.odp.then(|| describe_odp(profile)),
    }
}

impl Rxe {
    pub(super) fn describe_port(&self, netdev: &NetDevice, port: &mut PortAttributes) {
        port.max_mtu = *qp::Attributes::MTUS.end();
        // `IB_MTU_256` is 1.
        port.active_mtu = (port_mtu(netdev.mtu()) >> 7).ilog2();
        port.gid_tbl_len = self.device.profile.gid_tbl_len as i32;
        port.max_msg_sz = self.device.profile.max_msg_sz;
        port.port_cap_flags = self.port_capabilities.load(Relaxed);
        let saturate = |count: u64| u32::try_from(count).unwrap_or(u32::MAX);
        let counters = &self.device.counters;
        let reset = self.qkey_violations_at_reset.load(Relaxed);
        port.bad_pkey_cntr = saturate(counters.total(roce::Count::BadPkey));
        port.qkey_viol_cntr = saturate(counters.total(roce::Count::BadQkey).saturating_sub(reset));
    }
}
