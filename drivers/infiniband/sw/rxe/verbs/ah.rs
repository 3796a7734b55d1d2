// SPDX-License-Identifier: GPL-2.0

//! Address handles, which work requests name by number.

use super::{pd::Pd, Rxe};
use crate::finder::{Call, Object};
use crate::link::AddressHandle;
use kernel::alloc::Flags;
use kernel::prelude::*;
use kernel::sync::Arc;
use rdma::verbs::ah::{self, Address, AddressVector};
use rdma::verbs::UserData;
use roce::Qpn;
use rxe_common::event::{self, Transport};
use rxe_common::injection::Verb;

pub(crate) struct Ah {
    pd: Arc<Pd>,
    pub(super) number: u32,
    is_user: bool,
}

/// The kernel's handles are for management datagrams, which rules leave alone unless they name QP 1.
fn call_of_kernel(verb: Verb) -> Call {
    Call {
        qp: Some(event::Qp {
            transport: Transport::Gsi,
            number: Qpn::GSI.get(),
        }),
        ..Call::of_kernel(verb)
    }
}

impl Ah {
    /// Makes the handle for which `number` has been reserved.
    fn build(
        pd: &Arc<Pd>,
        number: u32,
        address: &Address,
        user: Option<UserData<'_, Rxe>>,
        flags: Flags,
    ) -> Result<Arc<Self>> {
        let ah = Self {
            pd: pd.clone(),
            number,
            is_user: user.is_some(),
        };
        let ah = Arc::new(ah, flags)?;
        // Libraries older than the number leave no room for it, and put the vector in each WQE.
        if let Some(user) = user.filter(|user| user.reply_len() > 0) {
            user.reply([number, 0].as_bytes())?;
        }
        ah.point_at(address, flags)?;
        Ok(ah)
    }

    fn point_at(&self, address: &Address, flags: Flags) -> Result {
        let rxe = &self.pd.rxe;
        let handle = AddressHandle::new(&rxe.device, self.pd.memory.id, address, flags)?;
        rxe.handles.publish(self.number, handle, flags)
    }
}

#[vtable]
impl ah::Operations<Rxe> for Ah {
    fn create(
        pd: &Arc<Pd>,
        address: &Address,
        user: Option<UserData<'_, Rxe>>,
        flags: Flags,
    ) -> Result<Arc<Self>> {
        let rxe = &pd.rxe;
        let call = match user {
            Some(_) => Call::of_process(Verb::CreateAh),
            None => call_of_kernel(Verb::CreateAh),
        };
        rxe.finder.admit(call)?;
        rxe.count(call, &rxe.device.objects.ahs, || {
            // Zero tells the library that the kernel has no numbers.
            let number = rxe.handles.reserve_next(1..=u32::MAX, flags)?;
            let built = Self::build(pd, number, address, user, flags);
            if built.is_err() {
                rxe.handles.remove(number);
            }
            built
        })
    }

    fn modify(&self, address: &Address) -> Result {
        self.pd.rxe.finder.admit(call_of_kernel(Verb::ModifyAh))?;
        self.point_at(address, GFP_ATOMIC)
    }

    fn query(&self) -> Option<AddressVector> {
        let handle = self.pd.rxe.handles.get(self.number)?;
        Some(handle.destination.vector)
    }

    fn destroy(&self) {
        let rxe = &self.pd.rxe;
        if self.is_user {
            let number = self.number;
            rxe.finder.destroying(Object::AddressHandle { number });
        }
        rxe.handles.remove(self.number);
        rxe.device.objects.ahs.remove();
    }
}
