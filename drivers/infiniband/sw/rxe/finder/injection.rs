// SPDX-License-Identifier: GPL-2.0

//! Faults on demand.
//!
//! Elsewhere in the driver a fault is a page fault or a failed access, so here it is an *injection*.
//! Verbs and QPs offer each [`matching::Occasion`] to their device's [`Injector`], and carry out the
//! [`matching::Effect`]. An injection enters where the real failure would, so that the transport
//! draws the same consequences.

mod delay;
mod events;
mod file;
mod injector;
mod matching;
mod packets;
mod qp;
mod requests;
mod seen;
mod sequences;
mod targets;
mod worker;

pub(super) use file::Rules;
pub(super) use injector::Injector;
pub(super) use qp::Injection;
pub(super) use targets::Targets;
pub(super) use worker::InjectionWorker;
