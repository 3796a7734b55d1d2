// SPDX-License-Identifier: GPL-2.0

//! What `modify_qp` sets and `query_qp` reads.

use crate::{wire::Service, Flush, Psn, Qpn};

/// The type of a QP.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QpType {
    /// Reliable connection.
    Rc,
    /// Unreliable connection.
    Uc,
    /// Unreliable datagram.
    Ud,
    /// The general services QP: UD with a fixed Q_Key.
    Gsi,
}

impl QpType {
    /// The service of the packets that such a QP sends and accepts.
    #[inline]
    pub const fn service(self) -> Service {
        match self {
            Self::Rc => Service::Rc,
            Self::Uc => Service::Uc,
            Self::Ud | Self::Gsi => Service::Ud,
        }
    }
}

/// The state of a QP, numbered as in `enum ib_qp_state`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// Does nothing.
    Reset = 0,
    /// Receives may be posted.
    Init = 1,
    /// Ready to receive.
    Rtr = 2,
    /// Ready to send.
    Rts = 3,
    /// Send queue drained: finishes the requests that it has begun, and begins no other.
    Sqd = 4,
    /// Send queue error: an unreliable QP flushes its sends but still receives.
    Sqe = 5,
    /// Flushes all work.
    Error = 6,
}

/// The most payload in one packet: a power of two from 256 to 4096 bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mtu {
    log2: u8,
}

impl Mtu {
    /// 256 bytes.
    pub const MIN: Self = Self { log2: 8 };

    /// The MTU of so many bytes, if there is one.
    pub const fn new(bytes: u32) -> Option<Self> {
        match bytes.trailing_zeros() {
            log2 @ 8..=12 if bytes.is_power_of_two() => Some(Self { log2: log2 as u8 }),
            _ => None,
        }
    }

    /// The byte count.
    #[inline]
    pub const fn bytes(self) -> u32 {
        self.span(1)
    }

    /// The number of packets in a message of `len` bytes. An empty message has one.
    #[inline]
    pub const fn packets(self, len: u32) -> u32 {
        let before_last = len.saturating_sub(1).wrapping_shr(self.log2 as u32);
        before_last.wrapping_add(1)
    }

    /// The bytes in so many full packets of one message.
    #[inline]
    pub const fn span(self, packets: u32) -> u32 {
        packets.wrapping_shl(self.log2 as u32)
    }
}

/// Remote access rights, with the bits of `enum ib_access_flags`. Other bits are kept but unused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Access(pub u32);

impl Access {
    /// WRITE and ATOMIC WRITE.
    pub const WRITE: Self = Self(1 << 1);
    /// READ.
    pub const READ: Self = Self(1 << 2);
    /// Compare-and-swap and fetch-and-add.
    pub const ATOMIC: Self = Self(1 << 3);

    /// Whether these rights include all of `needed`.
    #[inline]
    pub const fn allows(self, needed: Self) -> bool {
        self.0 & needed.0 == needed.0
    }
}

impl Flush {
    /// The rights that the QP and the region must grant.
    ///
    /// `IB_ACCESS_FLUSH_GLOBAL` and `IB_ACCESS_FLUSH_PERSISTENT` are the two bits of the placement
    /// type, moved up by eight.
    #[inline]
    pub const fn access(self) -> Access {
        Access((self.placement() as u32) << 8)
    }
}

/// Declares each setting once, for both [`Attributes`] and [`Changes`], with its value after RESET.
macro_rules! attributes {
    ($($(#[$doc:meta])* $name:ident: $type:ty = $default:expr,)*) => {
        /// The settings of a QP.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub struct Attributes {
            $($(#[$doc])* pub $name: $type,)*
        }

        /// The arguments of [`Qp::modify`](crate::Qp::modify). `None` leaves a setting alone.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub struct Changes {
            /// The state to enter.
            pub state: Option<State>,
            /// The first PSN to expect. Only a change to RTR uses it.
            pub receive_psn: Option<Psn>,
            /// The first PSN to send. Only a change from RTR to RTS uses it.
            pub send_psn: Option<Psn>,
            $($(#[$doc])* pub $name: Option<$type>,)*
        }

        impl Attributes {
            pub(crate) const RESET: Self = Self { $($name: $default,)* };

            pub(crate) fn apply(&mut self, changes: &Changes) {
                $(self.$name = changes.$name.unwrap_or(self.$name);)*
            }
        }
    };
}

attributes! {
    /// The path MTU, fixed from RTR on. For UD, the port's MTU, which may change at any time.
    mtu: Mtu = Mtu::MIN,
    /// The QP at the other end of the connection.
    peer: Qpn = Qpn::new(0),
    /// What the peer may do.
    access: Access = Access(0),
    /// The partition key itself, not its index.
    pkey: u16 = 0xffff,
    /// The key that UD packets must carry.
    qkey: u32 = 0,
    /// A retry is counted after a silence of 4.096 µs times two to this power, but no sooner than
    /// [`Config::min_timeout`](crate::Config::min_timeout). 0 means never.
    timeout: u8 = 0,
    /// How many retries without progress are allowed.
    retry_count: u8 = 0,
    /// How many retries after "receiver not ready" are allowed; 7 means any number.
    rnr_retry: u8 = 0,
    /// The code for the delay to ask of a peer that finds no receive posted.
    min_rnr_timer: u8 = 0,
    /// How many READs and atomic operations this QP may have outstanding.
    max_rd_atomic: u8 = 0,
    /// How many READs and atomic operations the peer may have outstanding.
    max_dest_rd_atomic: u8 = 0,
    /// Whether to raise [`Event::SqDrained`](crate::Event::SqDrained).
    notify_drained: bool = true,
}
