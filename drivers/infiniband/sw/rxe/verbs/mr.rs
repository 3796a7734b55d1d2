// SPDX-License-Identifier: GPL-2.0

//! Memory regions and windows.

use super::{pd::Pd, Rxe};
use crate::checks::Check;
use crate::faults::Call;
use crate::memory::Mkey;
use kernel::prelude::*;
use kernel::sync::Arc;
use rdma::memory::{AccessFlags, ScatterList};
use rdma::verbs::mr::{self, Advice, Backing, Changes};
use rdma::verbs::{mw, wr::Sge};
use roce::invariant::OrWarn;
use rxe_common::injection::Verb;

#[vtable]
impl mr::Operations<Rxe> for Mkey {
    fn create(pd: &Arc<Pd>, memory: Backing<'_>, rights: AccessFlags) -> Result<(Arc<Self>, u32)> {
        let call = match &memory {
            Backing::User(range) => Call {
                len: range.length,
                ..Call::USER
            },
            _ => Call::new(false),
        };
        pd.rxe.device.injector.verb(Verb::RegMr, call)?;
        let splits = matches!(memory, Backing::User(_)) && pd.rxe.strict.has(Check::KeySwapped);
        let create = || Self::new_region(&pd.memory, memory, rights);
        let (region, key) = pd.rxe.device.objects.regions.admit(create)?;
        splits.then(|| region.split_keys());
        Ok((region, key))
    }

    fn lkey(&self) -> Option<u32> {
        self.user_lkey()
    }

    fn reregister(&self, changes: Changes<'_, Rxe>) -> Result {
        (self.table.device.injector).verb(Verb::ReregMr, Call::USER)?;
        let pd = changes.pd.map(|pd| pd.memory.id);
        self.change(pd, changes.range, changes.access)
    }

    fn map(&self, list: ScatterList<'_>) -> Result<u32> {
        self.map_pages(list)
    }

    fn advise(pd: &Arc<Pd>, advice: Advice, wait: bool, ranges: &[Sge]) -> Result {
        pd.rxe.device.injector.verb(Verb::AdviseMr, Call::USER)?;
        (ranges.iter()).try_for_each(|sge| Self::prefetch(&pd.memory, sge, advice, wait))
    }

    fn destroy(&self) -> Result {
        (self.user_lkey()).inspect(|&lkey| self.table.observer.deregistering(lkey));
        (self.remove()).inspect(|()| self.table.device.objects.regions.give_back(1))
    }
}

#[vtable]
impl mw::Operations<Rxe> for Mkey {
    fn create(pd: &Arc<Pd>, kind: mw::Kind) -> Result<(Arc<Self>, u32)> {
        pd.rxe.device.injector.verb(Verb::AllocMw, Call::USER)?;
        (pd.rxe.device.objects.windows).admit(|| Self::new_window(&pd.memory, kind))
    }

    fn destroy(&self) {
        // Only a region can be busy.
        let _ = self.remove().or_warn();
        self.table.device.objects.windows.give_back(1);
    }
}
