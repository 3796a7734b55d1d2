// SPDX-License-Identifier: GPL-2.0

//! Protection domains.

use super::Rxe;
use crate::finder::Call;
use crate::memory;
use kernel::prelude::*;
use kernel::sync::Arc;
use rdma::verbs::pd;
use rxe_common::injection::Verb;

pub(crate) struct Pd {
    pub(super) rxe: Arc<Rxe>,
    pub(super) memory: memory::Pd,
}

#[vtable]
impl pd::Operations<Rxe> for Pd {
    fn create(rxe: &Arc<Rxe>, consumer: pd::Consumer) -> Result<Arc<Self>> {
        let is_user = consumer == pd::Consumer::Process;
        let call = Call::new(Verb::AllocPd, is_user);
        rxe.finder.admit(call)?;
        let pd = Self {
            rxe: rxe.clone(),
            memory: memory::Pd::new(rxe.keys.clone()),
        };
        rxe.count(call, &rxe.device.objects.pds, || {
            Ok(Arc::new(pd, GFP_KERNEL_ACCOUNT)?)
        })
    }

    fn destroy(&self) {
        self.rxe.device.objects.pds.remove();
    }
}
