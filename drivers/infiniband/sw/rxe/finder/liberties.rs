// SPDX-License-Identifier: GPL-2.0

//! What an adapter may do, and the driver does only in strict mode.
//!
//! These make a program's mistakes show. Four more are settled when an object is made, so the verbs
//! take them: exact sizes, bare completions, an lkey that differs from the rkey, and unsignaled
//! requests that keep their places in the ring.

mod delays;
mod handles;
mod horizon;
mod late_write;
mod starts;

pub(super) use handles::KeptHandles;
pub(crate) use horizon::CqDelay;
pub(super) use horizon::Horizon;
pub(super) use late_write::LateWrite;
pub(super) use starts::{Start, Starts};

use super::scene::Scene;
use roce::{Changes, Fault, Reason, Request, State};
use rxe_common::event::Kind;
use rxe_common::strict::Check;

/// Fails a datagram that is too long, which the specification would drop in silence.
pub(super) fn refuse_oversized(scene: &Scene<'_>, request: &Request) -> Result<(), Fault> {
    if scene.has(Check::DatagramTooLong) && scene.is_oversized(request) {
        return Err(Fault::new(Reason::Length, request.len));
    }
    Ok(())
}

/// Sees that a QP which leaves the state `from` raises `SQ_DRAINED` only if `changes` ask for it.
pub(super) fn withhold_drain_event(scene: &Scene<'_>, from: State, changes: &mut Changes) {
    let is_draining = from == State::Rts && changes.state == Some(State::Sqd);
    if is_draining && changes.notify_drained.is_none() && scene.has(Check::DrainEvent) {
        changes.notify_drained = Some(false);
        scene.qp.reporter.tell(Kind::NoDrainEvent);
    }
}
