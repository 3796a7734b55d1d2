// SPDX-License-Identifier: GPL-2.0

//! What verbs tell the bug finder.

use super::CqDelay;
use crate::queues::SendQueue;
use rxe_common::event;
use rxe_common::injection::Verb;
use rxe_common::strict::Setting;

/// A call of a verb, which a rule may fail.
#[derive(Clone, Copy)]
pub(crate) struct Call {
    pub(crate) verb: Verb,
    /// The caller is a process, and not a kernel consumer.
    pub(crate) is_user: bool,
    pub(crate) qp: Option<event::Qp>,
    /// The bytes that it registers.
    pub(crate) len: u64,
    /// It moves a QP to RESET or the error state.
    pub(crate) is_teardown: bool,
}

impl Call {
    pub(crate) fn new(verb: Verb, is_user: bool) -> Self {
        Self {
            verb,
            is_user,
            qp: None,
            len: 0,
            is_teardown: false,
        }
    }

    pub(crate) fn of_process(verb: Verb) -> Self {
        Self::new(verb, true)
    }

    pub(crate) fn of_kernel(verb: Verb) -> Self {
        Self::new(verb, false)
    }
}

/// An object of a process, as a work request names it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Object {
    Region { lkey: u32 },
    AddressHandle { number: u32 },
}

/// A QP that is being created.
pub(crate) struct NewQp<'a> {
    pub(crate) setting: Setting,
    pub(crate) name: event::Qp,
    pub(crate) sends: &'a SendQueue,
    pub(crate) send_cq: &'a CqDelay,
    pub(crate) receive_cq: &'a CqDelay,
}
