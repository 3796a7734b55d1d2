// SPDX-License-Identifier: GPL-2.0

//! What the transport needs from its surroundings.
//!
//! Send requests are named by a free-running index, which is 0 for the first one after RESET.
//!
//! A method that returns a [`Fault`] may return [`Fault::WOULD_BLOCK`], provided that it is safe to
//! call it again. The transport then stops, and repeats the call when it next runs.

use crate::wire::Headers;
use crate::{Access, Atomic, Cause, Config, Count, Fault, Flush, Psn, Range, Received};
use crate::{Request, ResponderResource, Rkey, SendSlot, Status};

/// A batch of received packets whose ICRCs and source address are right.
///
/// They have consecutive PSNs, and otherwise equal headers. A method that deals with a single
/// packet takes the first.
#[derive(Clone, Debug)]
pub struct Packet<P> {
    /// The transport headers of the first packet.
    pub headers: Headers,
    /// How many packets there are: 1, unless they are MIDDLE packets that ask for no ACK.
    pub count: u32,
    /// The length of each payload, without padding.
    pub len: u32,
    /// The IP header said "congestion experienced".
    pub congested: bool,
    /// The host's handle on the payloads.
    pub payload: P,
}

/// Where the payload of an outgoing packet comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// There is no payload.
    None,
    /// The buffers or inline data of a send request. Even an empty SEND or WRITE has this source,
    /// because the host needs the request to find a datagram's address handle.
    Request {
        /// The request.
        index: u32,
        /// The offset in its message.
        offset: u32,
        /// The number of bytes.
        len: u32,
    },
    /// Memory that the peer reads, never empty. The host checks it for [`Access::READ`].
    Remote(Range),
}

impl Source {
    /// The length of the payload.
    #[inline]
    pub const fn payload_len(&self) -> u32 {
        match *self {
            Self::None => 0,
            Self::Request { len, .. } | Self::Remote(Range { len, .. }) => len,
        }
    }
}

/// Why [`Link::transmit`] stopped short.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unsent {
    /// How many packets went before the fault.
    pub sent: u32,
    /// What kept the next packet from being sent.
    pub fault: Fault,
}

/// Where the payload of an incoming packet goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sink {
    /// The buffers of the current receive. The transport has checked that they are long enough.
    Receive {
        /// The offset in the buffers.
        offset: u32,
    },
    /// The buffers of a READ request. The transport has checked that they are long enough.
    Request {
        /// The request.
        index: u32,
        /// The offset in the buffers.
        offset: u32,
    },
    /// Memory that the peer writes. The host checks the key and range for [`Access::WRITE`].
    Remote {
        /// The region or window.
        rkey: Rkey,
        /// The address of the first byte.
        address: u64,
        /// This ends the WRITE: store its last byte after all others, with release ordering.
        last: bool,
    },
}

/// An affiliated asynchronous event, numbered as in `enum ib_event_type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// The QP failed, and no completion says why.
    Fatal = 1,
    /// The peer sent an invalid request.
    RequestError = 2,
    /// The peer broke a protection rule.
    AccessError = 3,
    /// The first packet reached a connected QP in RTR.
    Established = 4,
    /// The send queue has drained.
    SqDrained = 5,
    /// A QP in error will take nothing more from its shared receive queue.
    LastWqeReached = 16,
}

/// The two PSN sequences that reach a QP.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PsnSpace {
    /// The peer's requests.
    Requests = 0,
    /// The peer's responses to our READs and atomic operations.
    Responses = 1,
}

/// Access to registered memory.
pub trait Memory {
    /// A handle on the payloads of a received batch.
    type Payload;

    /// Checks that the peer may access all of `range`, which is not empty.
    fn check(&mut self, range: Range, access: Access) -> Result<(), Fault>;

    /// Copies the first `len` bytes of a batch's payloads, end to end, to `sink`.
    ///
    /// `len` is never 0. After a fault the transport tries fewer packets, to find the one that
    /// causes it.
    fn place(&mut self, sink: Sink, payload: &Self::Payload, len: u32) -> Result<(), Fault>;

    /// Writes the network header of `packet` to the first 40 bytes of the current receive.
    fn place_grh(&mut self, packet: &Packet<Self::Payload>) -> Result<(), Fault>;

    /// Writes the result of atomic request `index` to its buffer, in the host's byte order.
    fn place_atomic(&mut self, index: u32, original: u64) -> Result<(), Fault>;

    /// Checks the key for [`Access::ATOMIC`], changes an aligned word and returns its old value.
    fn atomic(&mut self, word: Range, atomic: Atomic) -> Result<u64, Fault>;

    /// Checks the key for [`Access::WRITE`] and stores an aligned word with release ordering.
    fn atomic_write(&mut self, word: Range, value: [u8; 8]) -> Result<(), Fault>;

    /// Checks the key for [`Flush::access`] and flushes `range` or its whole region.
    fn flush(&mut self, range: Range, flush: Flush) -> Result<(), Fault>;

    /// Invalidates a key at the peer's request.
    fn invalidate(&mut self, rkey: Rkey) -> Result<(), Fault>;

    /// Carries out the [`Local`](crate::Local) request `index`. Once done, it is never repeated.
    fn execute(&mut self, index: u32) -> Result<(), Fault>;
}

/// The work queues and their completion queues.
pub trait Queues: Memory {
    /// Reads send request `index`, if it has been posted.
    ///
    /// The transport asks for each index in turn, and again until the request is there. A fault
    /// becomes an error completion once all earlier requests have completed.
    fn fetch(&mut self, index: u32) -> Option<Result<Request, Fault>>;

    /// The transport's storage for request `index`, from when it is fetched until it completes.
    fn slot(&mut self, index: u32) -> Option<&mut SendSlot>;

    /// Completes request `index`, which is the oldest. Fetching it may have returned a fault.
    fn complete_send(&mut self, index: u32, status: Status);

    /// Makes the next posted receive the current one, and returns the length of its buffers.
    ///
    /// It stays current until it is completed, even if it was malformed, or the QP is reset.
    fn take_receive(&mut self) -> Option<Result<u32, Fault>>;

    /// How many receives are posted and not yet taken. A QP with an SRQ never asks.
    fn posted_receives(&mut self) -> u32;

    /// Completes the current receive with success. `last` is the message's last packet.
    fn complete_receive(&mut self, received: &Received, last: &Packet<Self::Payload>);

    /// Completes the current receive with an error.
    fn fail_receive(&mut self, status: Status);
}

/// The way by which packets leave.
pub trait Link {
    /// Sends `count` packets, at least 1. They may wait in a batch until the transport returns.
    ///
    /// `headers` and `source` are those of the first. If there are more, all are MIDDLE packets
    /// that ask for no ACK, and each has the next PSN and the next bytes of the source.
    ///
    /// A fault means a bad source, a bad address handle or a path that can never work, and the
    /// packets before it are still sent. A packet that is merely lost, for want of a buffer or a
    /// route, counts as sent.
    ///
    /// A UC or UD request completes as soon as this returns, so its payload must have been copied.
    fn transmit(&mut self, headers: &Headers, source: Source, count: u32) -> Result<(), Unsent>;

    /// Whether the host's own queues have room for another burst of this QP's packets.
    ///
    /// The transport asks before it sends packets that no window holds back, and polls until the
    /// answer is yes.
    fn has_room(&mut self) -> bool {
        true
    }

    /// The peer has long been silent, or only repeats itself: the next hop may have changed.
    fn recheck_neighbour(&mut self);

    /// The peer has acknowledged or requested something new, so the next hop is right.
    fn confirm_neighbour(&mut self);
}

/// Storage that only an RC QP uses.
pub trait Store: Memory {
    /// Keeps the first packet of a batch that came out of order. Returns false if there is no room.
    ///
    /// The packets in a space have different PSNs, all within [`MAX_WINDOW`](crate::MAX_WINDOW) of
    /// one another. The peer will send a refused packet again.
    fn keep(&mut self, space: PsnSpace, batch: &Packet<Self::Payload>) -> bool;

    /// Hands back a kept packet. It is always the earliest of its space.
    fn take(&mut self, space: PsnSpace, psn: Psn) -> Option<Packet<Self::Payload>>;

    /// Drops all packets of a space.
    fn clear(&mut self, space: PsnSpace);

    /// The responder's record of recent READs and atomic operations.
    ///
    /// From RTR on, it must be as long as [`responder_resources`](crate::responder_resources) says.
    fn responder_resources(&mut self) -> &mut [ResponderResource];
}

/// Takes the transport's counts, events and failures.
pub trait Observer {
    /// Adds one to a counter.
    fn count(&mut self, count: Count);

    /// Raises an asynchronous event.
    fn event(&mut self, event: Event);

    /// The QP is entering the error state or SQE. No completion has shown that yet.
    fn failed(&mut self, cause: &Cause);
}

/// The values that tune the transport, which are those of the QP's device.
pub trait Configured {
    /// The configuration. It must be [valid](Config::is_valid), and the same for the life of a QP.
    fn config(&self) -> &Config;
}

/// Everything that a [`Qp`](crate::Qp) needs.
pub trait Host: Queues + Link + Store + Observer + Configured {}

impl<T: Queues + Link + Store + Observer + Configured> Host for T {}
