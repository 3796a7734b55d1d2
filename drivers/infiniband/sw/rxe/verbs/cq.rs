// SPDX-License-Identifier: GPL-2.0

//! Completion queues.

use super::Rxe;
use crate::abi::completion::ENTRY_LEN;
use crate::finder::{Call, CqDelay};
use crate::queues::{self, Depth, Detail, Ring};
use kernel::prelude::*;
use kernel::sync::Arc;
use rdma::verbs::cq::{self, Handlers, Notify};
use rdma::verbs::UserData;
use rxe_common::injection::Verb;
use rxe_common::profile::Profile;
use rxe_common::strict::{Check, Setting};

pub(crate) struct Cq {
    rxe: Arc<Rxe>,
    is_exact: bool,
    pub(super) delay: CqDelay,
    pub(super) queue: Arc<queues::Cq>,
}

fn admit(rxe: &Rxe, call: Call, entries: u32) -> Result {
    rxe.finder.admit(call)?;
    if entries == 0 {
        return Err(EINVAL);
    }
    // The core's CQ for management datagrams has a fixed size, whatever the device advertises.
    let profile = if call.is_user {
        &rxe.device.profile
    } else {
        &Profile::OWN
    };
    rxe.enforce(call, profile.check_cq(entries))
}

/// Makes a ring, and tells the process where to map it.
fn user_ring(entries: u32, is_exact: bool, user: &UserData<'_, Rxe>) -> Result<Ring> {
    let depth = Depth {
        entries,
        is_exact,
        has_marks: false,
    };
    let ring = Ring::new(depth, ENTRY_LEN, Some(user.context()))?;
    user.reply(ring.map_info().as_bytes())?;
    Ok(ring)
}

#[vtable]
impl cq::Operations<Rxe> for Cq {
    fn create(
        rxe: &Arc<Rxe>,
        entries: u32,
        handlers: Handlers,
        user: Option<UserData<'_, Rxe>>,
    ) -> Result<cq::Created<Self>> {
        let call = Call::new(Verb::CreateCq, user.is_some());
        admit(rxe, call, entries)?;
        rxe.count(call, &rxe.device.objects.cqs, || {
            let setting = rxe.finder.setting();
            let is_exact = setting.has(Check::ExactSizes);
            let ring = match &user {
                Some(user) => Some(user_ring(entries, is_exact, user)?),
                None => None,
            };
            let size = match &ring {
                Some(ring) => ring.depth,
                None if is_exact => entries,
                None => entries.next_power_of_two(),
            };
            let delay = match user {
                Some(_) => CqDelay::new(setting)?,
                // A kernel consumer arms its CQs where it cannot sleep.
                None => CqDelay::new(Setting::OFF)?,
            };
            let detail = if setting.has(Check::BareCompletions) {
                Detail::Bare
            } else {
                Detail::Full
            };
            let cq = Self {
                rxe: rxe.clone(),
                is_exact,
                delay,
                queue: queues::Cq::new(ring, size, detail, handlers)?,
            };
            Ok(cq::Created {
                cq: Arc::new(cq, GFP_KERNEL_ACCOUNT)?,
                entries: size,
            })
        })
    }

    fn resize(&self, entries: u32, user: UserData<'_, Rxe>) -> Result<u32> {
        admit(&self.rxe, Call::of_process(Verb::ResizeCq), entries)?;
        let ring = user_ring(entries, self.is_exact, &user)?;
        let size = ring.depth;
        self.queue.resize(ring, entries)?;
        Ok(size)
    }

    fn arm(&self, notify: Notify) {
        self.delay.wait();
        self.queue.arm(notify);
    }

    fn destroy(&self) {
        self.rxe.device.objects.cqs.remove();
    }
}
