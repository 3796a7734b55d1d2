// SPDX-License-Identifier: GPL-2.0

//! The attributes that `modify_qp` sets and `query_qp` reads.

use super::Kind;
use crate::{sys, verbs::ah::AddressVector};
use core::ops::RangeInclusive;
use kernel::prelude::*;

macro_rules! attributes {
    ($($(#[$doc:meta])* $field:ident: $type:ty = $flag:ident,)*) => {
        /// Attributes of a queue pair, named as in `struct ib_qp_attr` and not yet checked.
        /// Absent ones are not changed, or read as zero.
        #[derive(Clone, Copy, Default)]
        pub struct Attributes {
            $($(#[$doc])* pub $field: Option<$type>,)*
        }

        impl Attributes {
            pub(super) fn from_raw(raw: &sys::ib_qp_attr, mask: u32) -> Self {
                Self { $($field: (mask & sys::$flag != 0).then_some(raw.$field),)* }
            }

            fn write(&self, raw: &mut sys::ib_qp_attr) {
                $(raw.$field = self.$field.unwrap_or(0);)*
            }

            /// Takes over what is present in `changes`.
            pub fn merge(&mut self, changes: &Self) {
                $(self.$field = changes.$field.or(self.$field);)*
            }
        }

        /// The flag and the name of each attribute that a mask can name.
        const NAMES: &[(u32, &str)] = &[
            $((sys::$flag, stringify!($field)),)*
            (sys::IB_QP_AV, "ah_attr"),
            (sys::IB_QP_ALT_PATH, "alt_ah_attr"),
            (sys::IB_QP_CAP, "cap"),
        ];
    };
}

attributes! {
    /// The `IB_QPS_*` state.
    qp_state: u32 = IB_QP_STATE,
    /// The state that the consumer believes to be current.
    cur_qp_state: u32 = IB_QP_CUR_STATE,
    /// Whether to raise an event when the send queue has drained.
    en_sqd_async_notify: u8 = IB_QP_EN_SQD_ASYNC_NOTIFY,
    /// The `IB_ACCESS_*` operations that the peer may ask for.
    qp_access_flags: c_int = IB_QP_ACCESS_FLAGS,
    /// The entry of the P_Key table.
    pkey_index: u16 = IB_QP_PKEY_INDEX,
    /// The port.
    port_num: u32 = IB_QP_PORT,
    /// The Q_Key.
    qkey: u32 = IB_QP_QKEY,
    /// The `IB_MTU_*` path MTU.
    path_mtu: u32 = IB_QP_PATH_MTU,
    /// The exponent of the acknowledgement timeout.
    timeout: u8 = IB_QP_TIMEOUT,
    /// Retries after a timeout.
    retry_cnt: u8 = IB_QP_RETRY_CNT,
    /// Retries after the receiver was not ready.
    rnr_retry: u8 = IB_QP_RNR_RETRY,
    /// The next PSN to receive.
    rq_psn: u32 = IB_QP_RQ_PSN,
    /// The next PSN to send.
    sq_psn: u32 = IB_QP_SQ_PSN,
    /// Reads and atomic operations outstanding as requester.
    max_rd_atomic: u8 = IB_QP_MAX_QP_RD_ATOMIC,
    /// Reads and atomic operations outstanding as responder.
    max_dest_rd_atomic: u8 = IB_QP_MAX_DEST_RD_ATOMIC,
    /// The encoded time that the peer should wait when no receive is posted.
    min_rnr_timer: u8 = IB_QP_MIN_RNR_TIMER,
    /// The `IB_MIG_*` state of path migration.
    path_mig_state: u32 = IB_QP_PATH_MIG_STATE,
    /// The peer's queue pair.
    dest_qp_num: u32 = IB_QP_DEST_QPN,
}

impl Attributes {
    /// What `path_mtu` may be.
    pub const MTUS: RangeInclusive<u32> = sys::IB_MTU_256..=sys::IB_MTU_4096;
    /// What `path_mig_state` may be.
    pub const MIGRATION_STATES: RangeInclusive<u32> = sys::IB_MIG_MIGRATED..=sys::IB_MIG_ARMED;

    /// The path MTU in bytes.
    #[inline]
    pub fn path_mtu_bytes(&self) -> Option<u32> {
        // `IB_MTU_256` is 1.
        128u32.checked_shl(self.path_mtu?)
    }
}

/// Which attributes a modification or a query names.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Mask(pub(super) u32);

/// Why the specification does not allow a modification.
pub enum MaskError {
    /// There is no such change of state.
    Transition,
    /// The change needs this attribute.
    Missing(&'static str),
    /// The change does not take this attribute.
    Unexpected(&'static str),
}

impl Mask {
    /// Checks a change between two `IB_QPS_*` states against the core's table.
    pub fn check(self, kind: Kind, from: u32, to: u32) -> Result<(), MaskError> {
        if from > sys::IB_QPS_ERR || to > sys::IB_QPS_ERR {
            return Err(MaskError::Transition);
        }
        // SAFETY: The states and the type, which index the table, are in range.
        let is_allowed = |mask| unsafe { sys::ib_modify_qp_is_ok(from, to, kind as u32, mask) };
        if is_allowed(self.0) {
            return Ok(());
        }
        // The table is private. To find the wrong attribute, start from a mask that is right, and
        // try each difference from ours by itself.
        let required = Self::required(kind, from, to);
        if !is_allowed(required) {
            return Err(MaskError::Transition);
        }
        for &(flag, name) in NAMES {
            let is_given = self.0 & flag != 0;
            if is_given && !is_allowed(required | flag) {
                return Err(MaskError::Unexpected(name));
            }
            if !is_given && !is_allowed(required & !flag) {
                return Err(MaskError::Missing(name));
            }
        }
        Err(MaskError::Transition)
    }

    /// The attributes that a change of state cannot do without (IBA 11.2.4.2).
    fn required(kind: Kind, from: u32, to: u32) -> u32 {
        let connection =
            sys::IB_QP_AV | sys::IB_QP_PATH_MTU | sys::IB_QP_DEST_QPN | sys::IB_QP_RQ_PSN;
        let retries = sys::IB_QP_TIMEOUT | sys::IB_QP_RETRY_CNT | sys::IB_QP_RNR_RETRY;
        let port = sys::IB_QP_PKEY_INDEX | sys::IB_QP_PORT;
        match (from, to, kind) {
            (sys::IB_QPS_RESET, sys::IB_QPS_INIT, Kind::Gsi) => {
                sys::IB_QP_PKEY_INDEX | sys::IB_QP_QKEY
            }
            (sys::IB_QPS_RESET, sys::IB_QPS_INIT, Kind::Ud) => port | sys::IB_QP_QKEY,
            (sys::IB_QPS_RESET, sys::IB_QPS_INIT, _) => port | sys::IB_QP_ACCESS_FLAGS,
            (sys::IB_QPS_INIT, sys::IB_QPS_RTR, Kind::Uc) => connection,
            (sys::IB_QPS_INIT, sys::IB_QPS_RTR, Kind::Rc) => {
                connection | sys::IB_QP_MAX_DEST_RD_ATOMIC | sys::IB_QP_MIN_RNR_TIMER
            }
            (sys::IB_QPS_RTR, sys::IB_QPS_RTS, Kind::Rc) => {
                sys::IB_QP_SQ_PSN | retries | sys::IB_QP_MAX_QP_RD_ATOMIC
            }
            (sys::IB_QPS_RTR, sys::IB_QPS_RTS, _) => sys::IB_QP_SQ_PSN,
            _ => 0,
        }
    }
}

/// The sizes of a queue pair's queues.
pub type Capacity = sys::ib_qp_cap;

/// The answer to `query_qp`.
pub struct Report {
    /// The attributes.
    pub attributes: Attributes,
    /// The port that it is on.
    pub port: u32,
    /// The peer's address, once there is one.
    pub address: Option<AddressVector>,
    /// Whether the send queue has been asked to drain and has not yet done so.
    pub draining: bool,
    /// The true sizes.
    pub capacity: Capacity,
    /// Whether every send completes with an entry.
    pub signal_all: bool,
}

impl Report {
    pub(super) fn write(&self, raw: &mut sys::ib_qp_attr, init: &mut sys::ib_qp_init_attr) {
        self.attributes.write(raw);
        if let Some(address) = &self.address {
            address.write(&mut raw.ah_attr);
        }
        raw.sq_draining = self.draining.into();
        raw.cap = self.capacity;
        init.cap = self.capacity;
        init.port_num = self.port;
        init.sq_sig_type = if self.signal_all {
            sys::IB_SIGNAL_ALL_WR
        } else {
            sys::IB_SIGNAL_REQ_WR
        };
    }
}
