// SPDX-License-Identifier: GPL-2.0

//! Checks on send requests, from their post to their completion.

use super::super::fifo::Fifo;
use super::super::scene::Scene;
use super::super::Object;
use super::checksum::{checksum, CHECKED_BYTES, SAMPLE_BYTES};
use super::lkeys_are_right;
use super::reads::{Buffer, Read, Reads};
use super::unpolled::{Completed, Unpolled};
use crate::abi::send::{Data, Operand};
use crate::abi::sge::{Sge, Sges};
use crate::memory::KeyKind;
use roce::invariant::Exact;
use roce::{Request, Status, WrOpcode};
use rxe_common::event::{self, EarlierRead, Mistake};
use rxe_common::strict::Check;

/// About how many bytes one round of inspection may checksum. Preemption is off meanwhile.
pub(crate) const INSPECTION_BUDGET: u32 = 512 << 10;
/// What a request takes of that budget, apart from the bytes of its buffers.
const REQUEST_COST: u32 = SAMPLE_BYTES;

/// A request between its inspection and its completion.
#[derive(Clone, Copy)]
struct Posted {
    name: event::Request,
    /// The checksum of its buffers. It is `None` if they may change, or a change has been reported.
    checksum: Option<u32>,
    /// The [count of arrivals](super::Arrivals::count) when its last packet was first sent.
    arrivals_when_sent: Option<u32>,
    /// It is a READ or an atomic operation.
    is_read: bool,
    /// The key of the peer's memory. It is `None` once a mistake in it has been reported.
    rkey: Option<u32>,
}

impl Posted {
    fn new(name: event::Request) -> Self {
        Self {
            name,
            checksum: None,
            arrivals_when_sent: None,
            is_read: false,
            rkey: None,
        }
    }

    /// Reports a mistake if the bytes in `sges` have changed since its post.
    fn check_buffers(&mut self, scene: &mut Scene<'_>, mut sges: Sges<'_>) {
        let Some(posted) = self.checksum else {
            return;
        };
        self.checksum = checksum(scene.memory, sges);
        if self.checksum.is_some_and(|now| now != posted) {
            self.checksum = None;
            let len = sges.total();
            let address = sges.next().map_or(0, |first| first.address);
            scene.report(self.name, Mistake::BufferChanged { address, len });
        }
    }
}

/// What a request has to agree with at its peer.
#[derive(Clone, Copy)]
struct PeerView {
    mtu: u32,
    max_dest_rd_atomic: u8,
    /// The request's rkey is in truth a region's lkey.
    is_given_lkey: bool,
}

fn buffer(sge: Sge) -> Buffer {
    Buffer {
        key: sge.lkey,
        address: sge.address,
        len: sge.len,
    }
}

/// The requests of one send queue that have been inspected, and have not completed.
pub(crate) struct Requests {
    /// The requests, by their indices in the send queue.
    posted: Fifo<Option<Posted>>,
    reads: Reads,
    unpolled: Unpolled,
}

impl Requests {
    /// Makes room for `window` requests of up to `max_sge` buffers, unless memory is short. May sleep.
    pub(crate) fn new(window: u32, max_sge: u32) -> Option<Self> {
        Some(Self {
            posted: Fifo::new(window)?,
            reads: Reads::new(window.times(max_sge))?,
            unpolled: Unpolled::new(window)?,
        })
    }

    /// The index of the next request to inspect, if there is room for it.
    pub(crate) fn next_index(&self) -> Option<u32> {
        (!self.posted.is_full()).then_some(self.posted.end())
    }

    /// Request `index` as events name it, once it has been inspected.
    pub(crate) fn name(&self, index: u32) -> Option<event::Request> {
        Some(self.posted.get(index)??.name)
    }

    /// Notes the next request, which is malformed or will only be flushed.
    ///
    /// Returns what that has cost of the [`INSPECTION_BUDGET`].
    pub(crate) fn skip(&mut self, name: event::Request) -> u32 {
        self.posted.push(Some(Posted::new(name)));
        REQUEST_COST
    }

    /// Inspects the next request, and returns what that has cost of the [`INSPECTION_BUDGET`].
    pub(crate) fn inspect(
        &mut self,
        scene: &mut Scene<'_>,
        name: event::Request,
        request: &Request,
        data: Data<'_>,
    ) -> u32 {
        let sges = match data {
            Data::Sges(sges) => sges,
            Data::Inline(_) => Sges::default(),
        };
        let mut posted = Posted::new(name);
        // Only a request with a remote range has a key other than 0, and an empty one needs none.
        if request.rkey.0 != 0 && request.len > 0 {
            posted.rkey = Some(request.rkey.0);
        }
        let peer = compare_with_peer(scene, &mut posted);
        if request.fence {
            self.reads.fence();
        }
        match request.opcode {
            opcode if !opcode.is_valid_for(scene.link.qp_type) => {}
            WrOpcode::Read | WrOpcode::Atomic(_) => {
                posted.is_read = true;
                self.inspect_read(scene, name, sges, peer);
            }
            WrOpcode::Send(_) | WrOpcode::Write(_) | WrOpcode::Datagram { .. } => {
                posted.checksum = self.inspect_message(scene, name, sges);
            }
            _ => {}
        }
        self.posted.push(Some(posted));
        match posted.checksum {
            Some(_) => REQUEST_COST.plus(request.len.min(CHECKED_BYTES)),
            None => REQUEST_COST,
        }
    }

    /// Checks that a READ or an atomic operation is not one too many.
    fn inspect_read(
        &mut self,
        scene: &mut Scene<'_>,
        name: event::Request,
        sges: Sges<'_>,
        peer: Option<PeerView>,
    ) {
        let read = Read {
            index: self.posted.end(),
            id: name.id,
            site: name.site,
        };
        let unfenced = self.reads.post(read, sges.map(buffer));
        let Some(ours) = scene.qp.attributes else {
            return;
        };
        let in_flight = unfenced.min(ours.max_rd_atomic.into());
        if in_flight == 0 {
            return scene.report(name, Mistake::NoInitiatorDepth);
        }
        let Some(limit) = peer.map(|peer| peer.max_dest_rd_atomic) else {
            return;
        };
        if in_flight > limit.into() {
            scene.report(name, Mistake::TooManyReads { in_flight, limit });
        }
    }

    /// Checks the buffers of a SEND or a WRITE. Returns their checksum, if they must not change.
    fn inspect_message(
        &self,
        scene: &mut Scene<'_>,
        name: event::Request,
        sges: Sges<'_>,
    ) -> Option<u32> {
        for sge in sges {
            if let Some(Read { id, site, .. }) = self.reads.filling(&buffer(sge)) {
                let address = sge.address;
                let read = scene.is_user().then_some(EarlierRead { id, address, site });
                scene.report(name, Mistake::MissingFence { read });
                return None;
            }
        }
        // Kernel consumers send pages of the page cache, which may rightly change.
        if !scene.is_user() || self.reads.is_awaited() || !scene.has(Check::BufferChanged) {
            return None;
        }
        checksum(scene.memory, sges)
    }

    /// Checks the length of request `index`, which the transport has just read.
    pub(crate) fn fetched(&self, scene: &mut Scene<'_>, index: u32, request: &Request) {
        if scene.is_oversized(request) {
            let mistake = Mistake::DatagramTooLong {
                len: request.len,
                mtu: scene.port_mtu(),
            };
            scene.qp.reporter.report(self.name(index), mistake);
        }
    }

    /// Reports datagram `index`, which finds no address handle, if the program has destroyed that.
    pub(crate) fn handle_lost(&self, scene: &mut Scene<'_>, index: u32) {
        let Operand::AddressHandle(number) = scene.queues.sends.operand(index) else {
            return;
        };
        let reporter = &mut scene.qp.reporter;
        if reporter
            .strict
            .was_destroyed(Object::AddressHandle { number })
        {
            reporter.report(self.name(index), Mistake::AhDestroyed { number });
        }
    }

    /// Request `index` is about to have sent its first `end` bytes. If that is all of it, this checks
    /// that its buffers are unchanged. `arrivals` is [`super::Arrivals::count`].
    pub(crate) fn sending(&mut self, scene: &mut Scene<'_>, index: u32, end: u32, arrivals: u32) {
        let Some(Some(posted)) = self.posted.get_mut(index) else {
            return;
        };
        let Data::Sges(sges) = scene.queues.sends.data(index) else {
            return;
        };
        if posted.arrivals_when_sent.is_none() && end >= sges.total() {
            posted.arrivals_when_sent = Some(arrivals);
            posted.check_buffers(scene, sges);
        }
    }

    /// Checks the buffers and keys of request `index`, the oldest, which is about to complete.
    /// `arrivals` is [`super::Arrivals::count`].
    pub(crate) fn completing(
        &mut self,
        scene: &mut Scene<'_>,
        index: u32,
        status: Status,
        arrivals: u32,
    ) {
        let Some(Some(mut posted)) = self.posted.pop() else {
            return;
        };
        if posted.is_read {
            self.reads.complete(index);
        }
        let sends = &scene.queues.sends;
        // A program that has had an answer, or that asks for no completion, may know by other
        // means that the message has arrived. Any other must still leave its buffers alone.
        let must_wait = sends.is_signaled(index) && posted.arrivals_when_sent == Some(arrivals);
        let mut completed = None;
        match (status, sends.data(index), sends.operand(index)) {
            (Status::Success, Data::Sges(sges), Operand::None) if must_wait => {
                lkeys_are_right(scene, posted.name, sges);
                posted.check_buffers(scene, sges);
                if let Some(checksum) = posted.checksum {
                    completed = Completed::new(posted.name, sges, checksum, arrivals);
                }
            }
            (Status::LocalProtection, Data::Sges(sges), _) => {
                lkeys_are_right(scene, posted.name, sges);
            }
            (Status::RemoteAccess, ..) => {
                let is_own_lkey =
                    |&key: &u32| scene.memory.keys().kind_of(key) == KeyKind::LkeyOnly;
                if let Some(key) = posted.rkey.filter(is_own_lkey) {
                    scene.report(posted.name, Mistake::LkeyAsRkey { key });
                }
            }
            _ => {}
        }
        if status == Status::Success && sends.is_signaled(index) {
            self.unpolled.completing(scene, completed);
        }
    }

    /// Checks the buffers of a request whose completion is being polled, and says whether
    /// there was one. `arrivals` is [`super::Arrivals::count`].
    pub(crate) fn check_polled(&mut self, scene: &mut Scene<'_>, arrivals: u32) -> bool {
        self.unpolled.check_next(scene, arrivals)
    }

    pub(crate) fn reset(&mut self) {
        self.unpolled.reset();
        self.posted.clear();
        self.reads.reset();
    }
}

/// Reports where a new request disagrees with the peer, and returns what is known of that.
fn compare_with_peer(scene: &mut Scene<'_>, posted: &mut Posted) -> Option<PeerView> {
    let ours = scene.qp.attributes?.mtu.bytes();
    let peer = scene.ask_peer(|peer| PeerView {
        mtu: peer.mtu,
        max_dest_rd_atomic: peer.max_dest_rd_atomic,
        is_given_lkey: posted
            .rkey
            .is_some_and(|key| peer.keys.kind_of(key) == KeyKind::LkeyOnly),
    })?;
    if let Some(key) = posted.rkey.take_if(|_| peer.is_given_lkey) {
        scene.report(posted.name, Mistake::LkeyAsRkey { key });
    }
    if peer.mtu != ours {
        let theirs = peer.mtu;
        scene.report(posted.name, Mistake::MtuMismatch { ours, theirs });
    }
    Some(peer)
}
