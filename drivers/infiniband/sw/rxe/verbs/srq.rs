// SPDX-License-Identifier: GPL-2.0

//! Shared receive queues.

use super::{pd::Pd, Rxe};
use crate::abi::receive;
use crate::context::MapInfo;
use crate::finder::Call;
use crate::queues::{Depth, ReceiveQueue, Ring};
use kernel::prelude::*;
use kernel::sync::Arc;
use kernel::uaccess::UserSlice;
use rdma::verbs::srq::{self, Attributes, Events};
use rdma::verbs::{wr::Sge, UserData};
use rxe_common::injection::Verb;
use rxe_common::profile::Feature;
use rxe_common::strict::Check;

pub(crate) struct Srq {
    rxe: Arc<Rxe>,
    /// As it was asked for when the queue was made.
    depth: Depth,
    pub(super) queue: Arc<ReceiveQueue>,
}

/// `struct rxe_create_srq_resp`.
#[derive(IntoBytes, zerocopy_derive::Immutable)]
#[repr(C)]
struct Created {
    ring: MapInfo,
    /// Only XRC uses it.
    number: u32,
    reserved: u32,
}

fn check_size(rxe: &Rxe, call: Call, entries: u32, sges: u32) -> Result {
    rxe.enforce(call, rxe.device.profile.check_srq(entries, sges))?;
    if entries == 0 {
        return Err(EINVAL);
    }
    Ok(())
}

impl Srq {
    fn resize(&self, entries: u32, user: Option<UserData<'_, Rxe>>) -> Result {
        let context = user.as_ref().map(UserData::context);
        let depth = Depth {
            entries,
            ..self.depth
        };
        let ring = Ring::new(depth, receive::entry_len(self.queue.max_sge), context)?;
        if let Some(user) = user {
            // This command has no reply: its request says where to put one.
            let mut address = [0; size_of::<u64>()];
            user.read(&mut address)?;
            let address = UserPtr::from_addr(u64::from_ne_bytes(address) as usize);
            let mut reply = UserSlice::new(address, size_of::<MapInfo>()).writer();
            reply.write_slice(ring.map_info().as_bytes())?;
        }
        self.queue.resize(ring, entries)
    }
}

#[vtable]
impl srq::Operations<Rxe> for Srq {
    fn create(
        pd: &Arc<Pd>,
        size: Attributes,
        events: Events,
        user: Option<UserData<'_, Rxe>>,
    ) -> Result<Arc<Self>> {
        let rxe = &pd.rxe;
        let call = Call::new(Verb::CreateSrq, user.is_some());
        rxe.finder.admit(call)?;
        check_size(rxe, call, size.max_wr, size.max_sge)?;
        rxe.count(call, &rxe.device.objects.srqs, || {
            let setting = rxe.finder.setting();
            let depth = Depth {
                entries: size.max_wr,
                is_exact: setting.has(Check::ExactSizes),
                has_marks: setting.is_on(),
            };
            let max_sge = size.max_sge.max(1);
            let context = user.as_ref().map(UserData::context);
            let queue = ReceiveQueue::new(pd.memory.id, depth, max_sge, context, Some(events))?;
            if let Some(user) = user {
                let reply = Created {
                    ring: queue.map_info(),
                    number: 0,
                    reserved: 0,
                };
                user.reply(reply.as_bytes())?;
            }
            let srq = Self {
                rxe: rxe.clone(),
                depth,
                queue,
            };
            Ok(Arc::new(srq, GFP_KERNEL_ACCOUNT)?)
        })
    }

    fn modify(
        &self,
        entries: Option<u32>,
        limit: Option<u32>,
        user: Option<UserData<'_, Rxe>>,
    ) -> Result {
        let call = Call::new(Verb::ModifySrq, user.is_some());
        self.rxe.finder.admit(call)?;
        let before = self.query();
        if limit.unwrap_or(before.srq_limit) > entries.unwrap_or(before.max_wr) {
            return Err(EINVAL);
        }
        if let Some(entries) = entries {
            let rxe = &self.rxe;
            rxe.enforce(call, rxe.device.profile.require(Feature::SrqResize))?;
            check_size(rxe, call, entries, self.queue.max_sge)?;
            self.resize(entries, user)?;
        }
        if let Some(limit) = limit {
            self.queue.set_limit(limit);
        }
        Ok(())
    }

    fn query(&self) -> Attributes {
        self.queue.attributes()
    }

    fn post(&self, buffers: &[Sge]) -> Result {
        self.queue.post(buffers)
    }

    fn destroy(&self) {
        self.rxe.device.objects.srqs.remove();
    }
}
