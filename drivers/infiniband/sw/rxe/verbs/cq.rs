// SPDX-License-Identifier: GPL-2.0

//! Completion queues.

use super::Rxe;
use crate::abi::completion::ENTRY_LEN;
use crate::checks::Check;
use crate::clock;
use crate::device::Device;
use crate::faults::Call;
use crate::limits::CQ_ENTRIES;
use crate::queues::{self, Depth, Ring};
use kernel::prelude::*;
use kernel::sync::{atomic::Relaxed, Arc};
use kernel::time::{delay::fsleep, Delta};
use rdma::verbs::cq::{self, Handlers, Notify};
use rdma::verbs::UserData;
use rxe_common::injection::Verb;

pub(crate) struct Cq {
    device: Arc<Device>,
    is_user: bool,
    is_exact: bool,
    pub(super) queue: Arc<queues::Cq>,
}

fn check_size(entries: u32) -> Result {
    let is_allowed = (1..=CQ_ENTRIES).contains(&entries);
    is_allowed.then_some(()).ok_or(EINVAL)
}

/// A ring whose place has been told to the process.
fn user_ring(depth: Depth, user: &UserData<'_, Rxe>) -> Result<Ring> {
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
    ) -> Result<(Arc<Self>, u32)> {
        let is_user = user.is_some();
        rxe.device
            .injector
            .verb(Verb::CreateCq, Call::new(is_user))?;
        check_size(entries)?;
        rxe.device.objects.cqs.admit(|| {
            let is_exact = rxe.strict.has(Check::ExactSizes);
            let depth = Depth { entries, is_exact };
            let ring = user.map(|user| user_ring(depth, &user)).transpose()?;
            let size = match &ring {
                Some(ring) => ring.depth,
                None if is_exact => entries,
                None => entries.next_power_of_two(),
            };
            let (device, queue) = (rxe.device.clone(), queues::Cq::new(ring, size, handlers)?);
            let cq = Arc::new(
                Self {
                    device,
                    is_user,
                    is_exact,
                    queue,
                },
                GFP_KERNEL_ACCOUNT,
            )?;
            Ok((cq, size))
        })
    }

    fn resize(&self, entries: u32, user: UserData<'_, Rxe>) -> Result<u32> {
        self.device.injector.verb(Verb::ResizeCq, Call::USER)?;
        check_size(entries)?;
        let is_exact = self.is_exact;
        let ring = user_ring(Depth { entries, is_exact }, &user)?;
        let size = ring.depth;
        self.queue.resize(ring, entries).map(|()| size)
    }

    fn arm(&self, notify: Notify) {
        // Only a process may sleep here. Without the delays, it could have missed those completions.
        let delayed_until = self.queue.delayed_until.load(Relaxed);
        if self.is_user && delayed_until > 0 {
            let left = delayed_until.saturating_sub(clock::now());
            if left > 0 {
                fsleep(Delta::from_nanos(left as i64));
            }
        }
        self.queue.arm(notify);
    }

    fn destroy(&self) {
        self.device.objects.cqs.give_back(1);
    }
}
