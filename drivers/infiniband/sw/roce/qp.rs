// SPDX-License-Identifier: GPL-2.0

//! One queue pair, which joins a requester and a responder.
//!
//! Its methods are in four modules: [`receive`] takes packets, [`advance`] sends what is due,
//! [`states`] changes the QP's state, and [`reports`] describes it.

mod advance;
mod receive;
mod reports;
mod states;

pub use advance::Progress;
pub use receive::Blocked;
pub use reports::{Flight, Snapshot};

use crate::context::Setup;
use crate::pacer::Pacer;
use crate::page_wait::PageWait;
use crate::requester::Requester;
use crate::responder::Responder;
use crate::{Attributes, Cause, Event, Nanos, QpType, Qpn, State};

/// The transport state of one queue pair.
///
/// # Examples
///
/// An owner connects a QP with [`Qp::modify`]. From then on it hands over the packets that have
/// come, and lets the QP advance:
///
/// ```
/// use roce::{Blocked, Changes, Host, Nanos, Packet, Progress, Qp, QpType, Qpn, State};
///
/// fn connect(qp: &mut Qp, peer: Qpn, host: &mut impl Host) {
///     for state in [State::Init, State::Rtr, State::Rts] {
///         let changes = Changes {
///             state: Some(state),
///             peer: Some(peer),
///             ..Changes::default()
///         };
///         qp.modify(&changes, host);
///     }
/// }
///
/// fn step<H: Host>(
///     qp: &mut Qp,
///     now: Nanos,
///     packets: &[Packet<H::Payload>],
///     host: &mut H,
/// ) -> Result<Progress, Blocked> {
///     for packet in packets {
///         qp.receive(now, packet, host)?;
///     }
///     Ok(qp.advance(now, 64, host))
/// }
///
/// let mut qp = Qp::new(QpType::Rc, Qpn::new(0x10), false);
/// assert_eq!(qp.state(), State::Reset);
///
/// # let mut host = simulator::Node::default();
/// connect(&mut qp, Qpn::new(0x11), &mut host);
/// assert_eq!(qp.state(), State::Rts);
///
/// // With nothing posted and nothing in flight, the QP needs no timer.
/// let progress = step(&mut qp, 0, &[], &mut host)?;
/// assert_eq!(progress.deadline, None);
/// # Ok::<(), Blocked>(())
/// ```
#[derive(Debug)]
pub struct Qp {
    state: State,
    setup: Setup,
    requester: Requester,
    responder: Responder,
    pacer: Pacer,
    page_wait: PageWait,
    /// Why the QP last failed.
    failure: Option<Cause>,
    /// The event that the present state has yet to raise, such as "drained" in SQD.
    pending_event: Option<Event>,
    /// A packet has come with an ECN mark, and the peer is to get a congestion notification (CNP).
    is_cnp_due: bool,
    /// A mark that comes before this time causes no further CNP.
    cnp_allowed_at: Nanos,
}

impl Qp {
    /// A QP in RESET. `shared_receives` says that it takes its receives from an SRQ.
    pub fn new(kind: QpType, number: Qpn, shared_receives: bool) -> Self {
        Self {
            state: State::Reset,
            setup: Setup {
                kind,
                number,
                shared_receives,
                attributes: Attributes::RESET,
            },
            requester: Requester::default(),
            responder: Responder::default(),
            pacer: Pacer::default(),
            page_wait: PageWait::default(),
            failure: None,
            pending_event: None,
            is_cnp_due: false,
            cnp_allowed_at: 0,
        }
    }

    /// The present state.
    #[inline]
    pub fn state(&self) -> State {
        self.state
    }

    /// The present settings.
    #[inline]
    pub fn attributes(&self) -> &Attributes {
        &self.setup.attributes
    }

    #[inline]
    fn can_receive(&self) -> bool {
        !matches!(self.state, State::Reset | State::Init | State::Error)
    }
}
