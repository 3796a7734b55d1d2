// SPDX-License-Identifier: GPL-2.0

//! Memory regions and windows.

use super::{pd::Pd, Rxe};
use crate::finder::{Call, Object};
use crate::memory::{Mkey, NewKey};
use kernel::prelude::*;
use kernel::sync::Arc;
use rdma::memory::AccessFlags;
use rdma::verbs::mr::{self, Advice, Backing, Changes, Prefetch};
use rdma::verbs::{mw, wr::Sge};
use roce::invariant::OrWarn;
use rxe_common::injection::Verb;
use rxe_common::profile::Feature;
use rxe_common::strict::Check;

pub(crate) struct Region {
    rxe: Arc<Rxe>,
    key: Arc<Mkey>,
}

pub(crate) struct Window {
    rxe: Arc<Rxe>,
    key: Arc<Mkey>,
}

/// Allocates `object`, or else removes the new `key` that it has.
fn allocate<T>(object: T, key: &Mkey) -> Result<Arc<T>> {
    let allocated = Arc::new(object, GFP_KERNEL_ACCOUNT);
    if allocated.is_err() {
        key.remove()?;
    }
    Ok(allocated?)
}

#[vtable]
impl mr::Operations<Rxe> for Region {
    fn create(pd: &Arc<Pd>, memory: Backing<'_>, rights: AccessFlags) -> Result<mr::Created<Self>> {
        let rxe = &pd.rxe;
        let call = match &memory {
            Backing::User(range) => Call {
                len: range.length,
                ..Call::of_process(Verb::RegMr)
            },
            _ => Call::of_kernel(Verb::RegMr),
        };
        rxe.finder.admit(call)?;
        if call.is_user && call.len == 0 {
            rxe.enforce(call, rxe.device.profile.require(Feature::EmptyRegions))?;
        }
        rxe.count(call, &rxe.device.objects.regions, || {
            let NewKey { mkey: key, rkey } = Mkey::new_region(&pd.memory, memory, rights)?;
            if call.is_user && rxe.finder.setting().has(Check::KeySwapped) {
                key.split_keys();
            }
            let region = Self {
                rxe: rxe.clone(),
                key: key.clone(),
            };
            Ok(mr::Created {
                mr: allocate(region, &key)?,
                rkey,
                lkey: key.user_lkey().unwrap_or(rkey),
            })
        })
    }

    fn reregister(&self, changes: Changes<'_, Rxe>) -> Result {
        self.rxe.finder.admit(Call::of_process(Verb::ReregMr))?;
        let pd = changes.pd.map(|pd| pd.memory.id);
        self.key.change(pd, changes.range, changes.access)
    }

    fn advise(pd: &Arc<Pd>, advice: Advice, prefetch: Prefetch, ranges: &[Sge]) -> Result {
        pd.rxe.finder.admit(Call::of_process(Verb::AdviseMr))?;
        for range in ranges {
            Mkey::prefetch(&pd.memory, range, advice, prefetch)?;
        }
        Ok(())
    }

    fn destroy(&self) -> Result {
        if let Some(lkey) = self.key.user_lkey() {
            self.rxe.finder.destroying(Object::Region { lkey });
        }
        self.key.remove()?;
        self.rxe.device.objects.regions.remove();
        Ok(())
    }
}

#[vtable]
impl mw::Operations<Rxe> for Window {
    fn create(pd: &Arc<Pd>, kind: mw::Kind) -> Result<mw::Created<Self>> {
        let rxe = &pd.rxe;
        let call = Call::of_process(Verb::AllocMw);
        rxe.finder.admit(call)?;
        rxe.enforce(call, rxe.device.profile.require(Feature::Windows))?;
        rxe.count(call, &rxe.device.objects.windows, || {
            let NewKey { mkey: key, rkey } = Mkey::new_window(&pd.memory, kind)?;
            let window = Self {
                rxe: rxe.clone(),
                key: key.clone(),
            };
            Ok(mw::Created {
                mw: allocate(window, &key)?,
                rkey,
            })
        })
    }

    fn destroy(&self) {
        // Only a region can be busy.
        let _ = self.key.remove().or_warn();
        self.rxe.device.objects.windows.remove();
    }
}
