// SPDX-License-Identifier: GPL-2.0

//! Refuses the verbs that ask for more than the device's profile has.

use super::Rxe;
use crate::events::{Explained, LogRate, Subject};
use crate::finder::Call;
use crate::limits::ObjectCount;
use kernel::prelude::*;
use rdma::task::Process;
use rdma::text::Text;
use rxe_common::event::{self, Kind};
use rxe_common::injection::Verb;
use rxe_common::profile::Excess;

impl Rxe {
    /// Fails `call` if a check of the profile has failed.
    pub(super) fn enforce(&self, call: Call, checked: Result<(), Excess>) -> Result {
        let Err(excess) = checked else {
            return Ok(());
        };
        // Ferroce's own limits are met only by programs that probe for them.
        if self.device.profile.is_adapter() {
            self.report_excess(call, excess);
        }
        Err(Error::from_errno(excess.errno().wrapping_neg()))
    }

    /// Counts the object that `create` makes for `call`, unless the device has too many.
    pub(super) fn count<T>(
        &self,
        call: Call,
        objects: &ObjectCount,
        create: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        self.enforce(call, objects.add())?;
        let created = create();
        if created.is_err() {
            objects.remove();
        }
        created
    }

    #[cold]
    fn report_excess(&self, call: Call, excess: Excess) {
        // A kernel consumer may make an address handle with interrupts off.
        if !call.is_user && call.verb == Verb::CreateAh {
            return;
        }
        let verb = Text::<24>::new(format_args!("{}", call.verb));
        let reason = self.device.profile.explain(excess);
        let explained = Explained::new(excess.code(), format_args!("{reason}"));
        let subject = Subject {
            process: call.is_user.then(Process::current),
            qp: call.qp,
            ..Subject::default()
        };
        let kind = Kind::VerbRefused {
            verb: event::Text(verb.as_bytes()),
            arguments: event::Text(b""),
            errno: excess.errno(),
            cause: explained.explanation(),
        };
        self.device.report(&subject, kind, LogRate::Low);
    }
}
