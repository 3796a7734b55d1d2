// SPDX-License-Identifier: GPL-2.0

//! Shared receive queues.

use super::{pd::Pd, Rxe};
use crate::abi::receive;
use crate::checks::Check;
use crate::context::MapInfo;
use crate::device::Device;
use crate::faults::Call;
use crate::limits::QUEUE_DEPTH;
use crate::queues::{Depth, ReceiveQueue, Ring};
use kernel::prelude::*;
use kernel::sync::Arc;
use kernel::uaccess::UserSlice;
use rdma::verbs::srq::{self, Attributes, Events};
use rdma::verbs::{wr::Sge, UserData};
use rxe_common::injection::Verb;

pub(crate) struct Srq {
    device: Arc<Device>,
    is_exact: bool,
    pub(super) queue: Arc<ReceiveQueue>,
}

/// `struct rxe_create_srq_resp`: the ring, and an XRC number.
#[derive(IntoBytes, zerocopy_derive::Immutable)]
#[repr(C)]
struct Created(MapInfo, [u32; 2]);

impl Srq {
    fn resize(&self, entries: u32, user: Option<UserData<'_, Rxe>>) -> Result {
        if !(1..=QUEUE_DEPTH).contains(&entries) {
            return Err(EINVAL);
        }
        let context = user.as_ref().map(UserData::context);
        let is_exact = self.is_exact;
        let depth = Depth { entries, is_exact };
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
        (pd.rxe.device.injector).verb(Verb::CreateSrq, Call::new(user.is_some()))?;
        if size.max_wr == 0 {
            return Err(EINVAL);
        }
        pd.rxe.device.objects.srqs.admit(|| {
            let (context, max_sge) = (user.as_ref().map(UserData::context), size.max_sge.max(1));
            let (entries, is_exact) = (size.max_wr, pd.rxe.strict.has(Check::ExactSizes));
            let depth = Depth { entries, is_exact };
            let queue = ReceiveQueue::new(pd.memory.id, depth, max_sge, context, Some(events))?;
            if let Some(user) = user {
                user.reply(Created(queue.map_info(), [0; 2]).as_bytes())?;
            }
            let device = pd.rxe.device.clone();
            Ok(Arc::new(
                Self {
                    device,
                    is_exact,
                    queue,
                },
                GFP_KERNEL_ACCOUNT,
            )?)
        })
    }

    fn modify(
        &self,
        entries: Option<u32>,
        limit: Option<u32>,
        user: Option<UserData<'_, Rxe>>,
    ) -> Result {
        (self.device.injector).verb(Verb::ModifySrq, Call::new(user.is_some()))?;
        let now = self.query();
        if limit.unwrap_or(now.srq_limit) > entries.unwrap_or(now.max_wr) {
            return Err(EINVAL);
        }
        entries.map_or(Ok(()), |entries| self.resize(entries, user))?;
        limit.inspect(|&limit| self.queue.set_limit(limit));
        Ok(())
    }

    fn query(&self) -> Attributes {
        self.queue.attributes()
    }

    fn post(&self, buffers: &[Sge]) -> Result {
        self.queue.post(buffers)
    }

    fn destroy(&self) {
        self.device.objects.srqs.give_back(1);
    }
}
