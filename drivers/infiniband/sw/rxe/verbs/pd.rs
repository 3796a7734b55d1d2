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
        rxe.finder.admit(Call::new(Verb::AllocPd, is_user))?;
        let pd = Self {
            rxe: rxe.clone(),
            memory: memory::Pd::new(rxe.keys.clone()),
        };
        let pds = &rxe.device.objects.pds;
        pds.admit(|| Ok(Arc::new(pd, GFP_KERNEL_ACCOUNT)?))
    }

    fn destroy(&self) {
        self.rxe.device.objects.pds.give_back(1);
    }
}
