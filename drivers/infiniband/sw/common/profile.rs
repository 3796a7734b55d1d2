// SPDX-License-Identifier: GPL-2.0

//! A device's limits and features: Ferroce's own, or those of an adapter that it stands in for.
//!
//! As text, a profile is one line of `KEY=VALUE` words. `Documentation/adapters.rst` has the keys.

mod checks;
mod excess;
mod text;

pub use checks::{Operation, QpSize, RequestLimits};
pub use excess::{Excess, Feature};
pub use text::Error;

use crate::name::Name;
use core::ops::RangeInclusive;

/// The longest name of a profile, in bytes.
pub const MAX_NAME: usize = 32;
/// The longest scatter list that the driver has room for.
pub const MOST_SGES: u32 = 32;
/// The most inline data that the driver has room for, in bytes.
pub const MOST_INLINE_BYTES: u32 = 960;
/// The most objects of each kind, and the most requests in a queue.
const MILLION: u32 = 1 << 20;
/// The RDMA core takes a few objects of most kinds for itself.
const OBJECTS: RangeInclusive<u32> = 16..=MILLION;
const MOST_CQ_ENTRIES: u32 = (1 << 22) - 1;
const LONGEST_MESSAGE: u32 = 1 << 31;

/// How to get at one of a profile's numbers by its name.
pub struct Number {
    /// Its key.
    pub name: &'static str,
    /// The values that the driver can work with.
    pub range: RangeInclusive<u32>,
    /// Reads it.
    pub get: fn(&Profile) -> u32,
    set: fn(&mut Profile, u32),
    /// Reads the number that it equals unless it is given.
    leader: Option<fn(&Profile) -> u32>,
}

/// The same for one of its flags.
struct Flag {
    name: &'static str,
    get: fn(&Profile) -> bool,
    set: fn(&mut Profile, bool),
}

/// Declares [`Profile`], Ferroce's own values and the tables of keys together.
macro_rules! profile {
    (
        numbers {$(
            $(#[$number_doc:meta])*
            $number:ident = $own_number:expr, in $range:expr $(, as $leader:ident)?;
        )*}
        flags {$($(#[$flag_doc:meta])* $flag:ident = $own_flag:literal;)*}
    ) => {
        /// What a device advertises and enforces. A field is named as in `ibv_devinfo -v`, if that
        /// shows it.
        #[derive(Clone, Debug, PartialEq, Eq)]
        pub struct Profile {
            /// The adapter's name. Ferroce's own profile has none.
            pub name: Name<MAX_NAME>,
            $($(#[$number_doc])* pub $number: u32,)*
            $($(#[$flag_doc])* pub $flag: bool,)*
        }

        impl Profile {
            /// That of a device which stands in for no adapter.
            pub const OWN: Self = Self {
                name: Name::EMPTY,
                $($number: $own_number,)*
                $($flag: $own_flag,)*
            };
        }

        /// All of a profile's numbers.
        pub const NUMBERS: &[Number] = &[$(Number {
            name: stringify!($number),
            range: $range,
            get: |profile| profile.$number,
            set: |profile, value| profile.$number = value,
            leader: profile!(@leader $($leader)?),
        },)*];

        const FLAGS: &[Flag] = &[$(Flag {
            name: stringify!($flag),
            get: |profile| profile.$flag,
            set: |profile, value| profile.$flag = value,
        },)*];
    };
    (@leader) => { None };
    (@leader $leader:ident) => { Some(|profile| profile.$leader) };
}

profile! {
    numbers {
        /// The maker's number. Programs such as perftest choose their sizes by this and the next.
        vendor_id = 0xff_ffff, in 0..=0xff_ffff;
        /// The model's number.
        vendor_part_id = 0, in 0..=u32::MAX;

        /// Protection domains.
        max_pd = MILLION, in OBJECTS;
        /// Address handles.
        max_ah = MILLION, in OBJECTS;
        /// Completion queues.
        max_cq = MILLION, in OBJECTS;
        /// Queue pairs.
        max_qp = MILLION, in OBJECTS;
        /// Memory regions.
        max_mr = MILLION, in OBJECTS;
        /// Shared receive queues.
        max_srq = MILLION, in 0..=MILLION;
        /// Memory windows.
        max_mw = MILLION, in 0..=MILLION;
        /// Multicast groups.
        max_mcast_grp = 8192, in 0..=8192;

        /// The depth of a QP's queues that the device advertises.
        max_qp_wr = MILLION, in 1..=MILLION;
        /// The deepest send queue that it takes, which may be more.
        max_send_wr = MILLION, in 1..=MILLION, as max_qp_wr;
        /// The deepest receive queue that it takes.
        max_recv_wr = MILLION, in 1..=MILLION, as max_qp_wr;
        /// The deepest shared receive queue.
        max_srq_wr = MILLION, in 1..=MILLION, as max_qp_wr;
        /// Entries in a completion queue.
        max_cqe = MOST_CQ_ENTRIES, in 1..=MOST_CQ_ENTRIES;

        /// Scatter entries of a send request.
        max_sge = MOST_SGES, in 1..=MOST_SGES;
        /// Scatter entries of a receive.
        max_recv_sge = MOST_SGES, in 1..=MOST_SGES, as max_sge;
        /// Scatter entries of a READ.
        max_sge_rd = MOST_SGES, in 1..=MOST_SGES, as max_sge;
        /// Scatter entries of a receive in a shared queue.
        max_srq_sge = MOST_SGES, in 1..=MOST_SGES, as max_sge;
        /// Inline bytes on a connection.
        max_inline_data = 512, in 0..=MOST_INLINE_BYTES;
        /// Inline bytes of a datagram.
        max_ud_inline_data = 512, in 0..=MOST_INLINE_BYTES, as max_inline_data;
        /// The longest message, in bytes.
        max_msg_sz = LONGEST_MESSAGE, in 4096..=LONGEST_MESSAGE;

        /// READs and atomic operations that a QP has outstanding as responder.
        max_qp_rd_atom = 128, in 1..=128;
        /// Those that it has outstanding as requester.
        max_qp_init_rd_atom = 128, in 1..=128, as max_qp_rd_atom;

        /// The bytes that the requests of a connection's send queue may take, or 0 for no budget.
        send_queue_bytes = 0, in 0..=u32::MAX;
        /// What each request takes of that beside its scatter list, whose entries have 16 bytes.
        wqe_header = 0, in 0..=4096;
        /// What each takes beside its inline data.
        wqe_inline_header = 0, in 0..=4096, as wqe_header;

        /// Entries in the GID table.
        gid_tbl_len = 1024, in 2..=1024;
        /// The lowest code of a QP's `timeout` that is obeyed. A lower one counts as this.
        min_timeout = 16, in 1..=31;
    }
    flags {
        /// It has UC QPs.
        uc = true;
        /// It has UD QPs.
        ud = true;
        /// It has compare-and-swap and fetch-and-add.
        atomics = true;
        /// It advertises those as `ATOMIC_GLOB`, and not as `ATOMIC_HCA`.
        global_atomics = false;
        /// It has ATOMIC WRITE and FLUSH.
        memory_placement = true;
        /// It has on-demand paging.
        odp = true;
        /// A shared receive queue can be resized.
        srq_resize = true;
        /// A region may have no bytes.
        empty_regions = true;
        /// Each address has a GID entry for RoCE v1, before that for RoCEv2.
        roce_v1 = false;
        /// A request's size is rounded up to a power of two, and not to 64 bytes.
        wqe_power_of_two = false;
        /// Too high a `max_rd_atomic` is lowered, and not refused.
        clamps_max_rd_atomic = false;
        /// The same for `max_dest_rd_atomic`.
        clamps_max_dest_rd_atomic = false;
        /// It also retransmits without using up a QP's retries, which the specification does not.
        free_retries = true;
    }
}

impl Profile {
    /// Whether it stands for an adapter, and is not Ferroce's own.
    pub fn is_adapter(&self) -> bool {
        self.name != Name::EMPTY
    }
}
