// SPDX-License-Identifier: GPL-2.0

//! What the driver has to tell: a program's mistake, a failed QP, a refused verb or an injection.
//!
//! Each [`Event`] goes to the kernel's log as the line that `Display` gives, and to whoever has
//! joined the group [`GROUP`] of the generic netlink family [`FAMILY`]. That takes `CAP_SYS_ADMIN`
//! in the first network namespace. A message has one attribute, which holds what [`Event::encode`]
//! has written. The encoding is that of one release, and is not for storing.
//!
//! An event that finds no memory, or no room in the listener's socket, adds to the device's counter
//! `lost_events`. The listener then gets `ENOBUFS` once, and may go on reading.

mod codec;
mod line;
mod mistake;

pub use line::Culprit;
pub use mistake::{Advice, EarlierRead, Mistake};

use crate::marks::Site;
use crate::strict::Check;
use core::ffi::CStr;
use core::net::Ipv6Addr;

/// The driver's generic netlink family.
pub const FAMILY: &CStr = c"rdma_rxe";
/// The multicast group of its events.
pub const GROUP: &CStr = c"events";
/// The longest encoded event, in bytes.
pub const MAX_LEN: usize = 640;

/// One thing that has happened on a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Event<'a> {
    /// The name of the RDMA device.
    pub device: Text<'a>,
    /// The owner of the QP, or the caller of the verb. A kernel consumer has none.
    pub process: Option<Process<'a>>,
    /// The QP that it concerns, if there is one.
    pub qp: Option<Qp>,
    /// The work request that it concerns, if there is one.
    pub request: Option<Request>,
    /// Where the program last modified the QP, if the guest's library has marked that.
    pub modified_at: Option<Site>,
    /// What has happened.
    pub kind: Kind<'a>,
}

/// What has happened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind<'a> {
    /// A QP has failed one of strict mode's checks for the first time, or at a new site.
    Mistake {
        /// What was wrong.
        mistake: Mistake,
        /// How many requests of this post were wrong in that way.
        count: u32,
    },
    /// A QP is being destroyed, and has failed a check again since its [`Kind::Mistake`].
    MoreMistakes {
        /// The check.
        check: Check,
        /// The site of those requests, as in that first event.
        site: Option<Site>,
        /// How many times more.
        count: u32,
    },
    /// A QP has entered the error state, or SQE.
    QpFailed {
        /// The other end of a connection.
        peer: Option<Peer>,
        /// Why.
        cause: Explanation<'a>,
    },
    /// A QP in strict mode that had failed already has lost a completion.
    CompletionLost {
        /// Why.
        cause: Explanation<'a>,
    },
    /// A verb has returned an error.
    VerbRefused {
        /// Its name, such as `modify_qp`.
        verb: Text<'a>,
        /// What it was asked for, such as `from INIT to RTR`.
        arguments: Text<'a>,
        /// The positive errno.
        errno: i32,
        /// Why.
        cause: Explanation<'a>,
    },
    /// A QP in strict mode drains its send queue, and has not asked for `SQ_DRAINED`.
    NoDrainEvent,
    /// A QP in strict mode has dropped a datagram for want of a receive, for the first time.
    DatagramDropped,
    /// An injection rule has fired for the first time.
    Injected {
        /// The rule, as debugfs lists it.
        rule: Text<'a>,
    },
}

/// Text that may hold any bytes, since people choose the names of devices and processes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Text<'a>(pub &'a [u8]);

/// Why something has failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Explanation<'a> {
    /// A name for programs to match, such as `send/unknown-key`. It holds no numbers.
    pub code: Text<'a>,
    /// A sentence for people, with the numbers.
    pub text: Text<'a>,
}

/// A process of the first PID namespace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Process<'a> {
    /// Its id.
    pub pid: i32,
    /// The name of its main thread.
    pub name: Text<'a>,
}

/// A QP of the event's device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Qp {
    /// Its type.
    pub transport: Transport,
    /// Its `qp_num`.
    pub number: u32,
}

/// The type of a QP.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    /// Reliable connection.
    Rc,
    /// Unreliable connection.
    Uc,
    /// Unreliable datagram.
    Ud,
    /// The RDMA core's QP for management datagrams.
    Gsi,
}

/// The other end of a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Peer {
    /// Its GID.
    pub gid: Ipv6Addr,
    /// The number of its QP.
    pub qpn: u32,
}

/// A work request of a process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request {
    /// Its `wr_id`.
    pub id: u64,
    /// The ring that it was posted to.
    pub queue: Queue,
    /// Its place in that ring.
    pub slot: u32,
    /// The thread that posted it. Only strict mode sees that, and only for a send request.
    pub thread: Option<i32>,
    /// Where the program posted it, if the guest's library has marked that.
    pub site: Option<Site>,
}

/// One of a QP's two work queues.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Queue {
    /// Its send queue.
    Send,
    /// Its receive queue, which may be shared.
    Receive,
}
