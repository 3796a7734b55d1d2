// SPDX-License-Identifier: GPL-2.0

//! What a device tells its consumers that it can do.

use crate::macros::c_flags;
use crate::sys;
use core::num::{NonZeroU32, NonZeroU64};

c_flags! {
    /// The optional features of a device.
    Features(u64) of Feature {
        BadPkeyCounter = IB_DEVICE_BAD_PKEY_CNTR,
        BadQkeyCounter = IB_DEVICE_BAD_QKEY_CNTR,
        AvPortEnforce = IB_DEVICE_UD_AV_PORT_ENFORCE,
        PortActiveEvent = IB_DEVICE_PORT_ACTIVE_EVENT,
        SystemImageGuid = IB_DEVICE_SYS_IMAGE_GUID,
        RnrNak = IB_DEVICE_RC_RNR_NAK_GEN,
        SrqResize = IB_DEVICE_SRQ_RESIZE,
        FastRegistration = IB_DEVICE_MEM_MGT_EXTENSIONS,
        Window = IB_DEVICE_MEM_WINDOW,
        WindowType2b = IB_DEVICE_MEM_WINDOW_TYPE_2B,
        FlushGlobal = IB_DEVICE_FLUSH_GLOBAL,
        FlushPersistent = IB_DEVICE_FLUSH_PERSISTENT,
        AtomicWrite = IB_DEVICE_ATOMIC_WRITE,
    }
}

c_flags! {
    /// The operations that work on memory that is paged on demand.
    OdpOperations(u32) of Odp {
        Send = IB_ODP_SUPPORT_SEND,
        Receive = IB_ODP_SUPPORT_RECV,
        SrqReceive = IB_ODP_SUPPORT_SRQ_RECV,
        Write = IB_ODP_SUPPORT_WRITE,
        Read = IB_ODP_SUPPORT_READ,
        Atomic = IB_ODP_SUPPORT_ATOMIC,
        Flush = IB_ODP_SUPPORT_FLUSH,
        AtomicWrite = IB_ODP_SUPPORT_ATOMIC_WRITE,
    }
}

/// What works with on-demand paging, for each transport service. Implicit regions work too.
pub struct OdpCapabilities {
    /// On reliable connections.
    pub rc: OdpOperations,
    /// On unreliable connections.
    pub uc: OdpOperations,
    /// On datagram QPs.
    pub ud: OdpOperations,
}

/// Among whom a device's atomic operations are atomic.
pub enum Atomics {
    /// It has none.
    None,
    /// Among its own.
    Device,
    /// With those of the CPUs and of other devices too.
    Global,
}

macro_rules! limits {
    ($($(#[$doc:meta])* $field:ident: $type:ty,)*) => {
        /// The limits of a device, named as in `struct ib_device_attr`.
        ///
        /// Those that the core or its consumers divide by, or size their queues by, cannot be zero.
        pub struct Limits {
            $($(#[$doc])* pub $field: $type,)*
        }

        impl Limits {
            fn write(&self, raw: &mut sys::ib_device_attr) {
                // Older kernels read these as signed numbers.
                $(raw.$field = u32::from(self.$field).min(i32::MAX as u32);)*
            }
        }
    };
}

limits! {
    /// Protection domains.
    max_pd: u32,
    /// Address handles.
    max_ah: u32,
    /// Completion queues.
    max_cq: u32,
    /// Shared receive queues.
    max_srq: u32,
    /// Queue pairs.
    max_qp: u32,
    /// Memory regions.
    max_mr: u32,
    /// Memory windows.
    max_mw: u32,
    /// Entries in a completion queue.
    max_cqe: NonZeroU32,
    /// Requests in a queue of a queue pair.
    max_qp_wr: NonZeroU32,
    /// Requests in a shared receive queue.
    max_srq_wr: NonZeroU32,
    /// Scatter entries of a send request.
    max_send_sge: NonZeroU32,
    /// Scatter entries of a READ.
    max_sge_rd: NonZeroU32,
    /// Scatter entries of a receive.
    max_recv_sge: NonZeroU32,
    /// Scatter entries of a receive in a shared queue.
    max_srq_sge: NonZeroU32,
    /// Pages in a fast registration.
    max_fast_reg_page_list_len: NonZeroU32,
    /// READs and atomic operations that a queue pair has outstanding as responder.
    max_qp_rd_atom: u32,
    /// READs and atomic operations that a queue pair has outstanding as requester.
    max_qp_init_rd_atom: u32,
    /// READs and atomic operations that the whole device has outstanding as responder.
    max_res_rd_atom: u32,
    /// Multicast groups.
    max_mcast_grp: u32,
    /// Queue pairs in a multicast group.
    max_mcast_qp_attach: u32,
    /// Memberships of all multicast groups together.
    max_total_mcast_qp_attach: u32,
}

/// The answer to `query_device`. Numbers are named as in `struct ib_device_attr`.
pub struct Capabilities {
    /// The version of the firmware.
    pub fw_ver: u64,
    /// The maker's IEEE number.
    pub vendor_id: u32,
    /// The model's number.
    pub vendor_part_id: u32,
    /// The length of the largest region.
    pub max_mr_size: u64,
    /// The page sizes that a fast registration may have, a bit for each.
    pub page_size_cap: NonZeroU64,
    /// The exponent of the longest time that the device takes to acknowledge a request.
    pub local_ca_ack_delay: u8,
    /// How much it has room for.
    pub limits: Limits,
    /// Its optional features.
    pub features: Features,
    /// Its atomic operations.
    pub atomics: Atomics,
    /// On-demand paging, if it has that.
    pub odp: Option<OdpCapabilities>,
}

impl Capabilities {
    /// Fills in the zeroed `raw`.
    pub(super) fn write(&self, raw: &mut sys::ib_device_attr) {
        raw.fw_ver = self.fw_ver;
        raw.vendor_id = self.vendor_id;
        raw.vendor_part_id = self.vendor_part_id;
        raw.max_mr_size = self.max_mr_size;
        raw.page_size_cap = self.page_size_cap.get();
        raw.local_ca_ack_delay = self.local_ca_ack_delay;
        raw.max_pkeys = super::provider::PKEY_TABLE_LEN;
        self.limits.write(raw);
        raw.device_cap_flags = self.features.into();
        raw.atomic_cap = match self.atomics {
            Atomics::None => sys::IB_ATOMIC_NONE,
            Atomics::Device => sys::IB_ATOMIC_HCA,
            Atomics::Global => sys::IB_ATOMIC_GLOB,
        };
        // Any other flag would have the core call operations that are not there.
        raw.kernel_cap_flags = sys::IBK_ALLOW_USER_UNREG.into();
        if let Some(odp) = &self.odp {
            raw.kernel_cap_flags |= u64::from(sys::IBK_ON_DEMAND_PAGING);
            raw.odp_caps.general_caps = (sys::IB_ODP_SUPPORT | sys::IB_ODP_SUPPORT_IMPLICIT).into();
            raw.odp_caps.per_transport_caps.rc_odp_caps = odp.rc.into();
            raw.odp_caps.per_transport_caps.uc_odp_caps = odp.uc.into();
            raw.odp_caps.per_transport_caps.ud_odp_caps = odp.ud.into();
        }
    }
}
