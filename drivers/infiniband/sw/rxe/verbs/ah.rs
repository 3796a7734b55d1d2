// SPDX-License-Identifier: GPL-2.0

//! Address handles, which work requests name by number.

use super::{pd::Pd, Rxe};
use crate::checks::Object;
use crate::faults::{Call, GSI};
use crate::link::AddressHandle;
use kernel::alloc::Flags;
use kernel::prelude::*;
use kernel::sync::Arc;
use rdma::verbs::ah::{self, Address, AddressVector};
use rdma::verbs::UserData;
use rxe_common::injection::Verb;

pub(crate) struct Ah {
    pd: Arc<Pd>,
    pub(super) number: u32,
    is_user: bool,
}

/// The kernel's handles are for management datagrams, which rules leave alone unless they name QP 1.
fn call(is_user: bool) -> Call {
    let qp = (!is_user).then_some(GSI);
    Call {
        qp,
        ..Call::new(is_user)
    }
}

impl Ah {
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
        let is_user = user.is_some();
        (pd.rxe.device.injector).verb(Verb::CreateAh, call(is_user))?;
        let build = |pd, number: u32| {
            let ah = Arc::new(
                Self {
                    pd,
                    number,
                    is_user,
                },
                flags,
            )?;
            // Libraries older than the number leave no room for it, and put the vector in each WQE.
            if let Some(user) = user.filter(|user| user.reply_len() > 0) {
                user.reply([number, 0].as_bytes())?;
            }
            ah.point_at(address, flags)?;
            Ok(ah)
        };
        pd.rxe.device.objects.ahs.admit(|| {
            // Zero tells the library that the kernel has no numbers.
            let number = pd.rxe.handles.reserve_next(1..=u32::MAX, flags)?;
            build(pd.clone(), number).inspect_err(|_| pd.rxe.handles.remove(number))
        })
    }

    fn modify(&self, address: &Address) -> Result {
        (self.pd.rxe.device.injector).verb(Verb::ModifyAh, call(false))?;
        self.point_at(address, GFP_ATOMIC)
    }

    fn query(&self) -> Option<AddressVector> {
        Some(self.pd.rxe.handles.get(self.number)?.destination.vector)
    }

    fn destroy(&self) {
        if self.is_user {
            (self.pd.rxe.strict).destroying(Object::AddressHandle(self.number));
        }
        self.pd.rxe.handles.remove(self.number);
        self.pd.rxe.device.objects.ahs.give_back(1);
    }
}
