// SPDX-License-Identifier: GPL-2.0

//! User contexts.

use super::Rxe;
use crate::context::Context;
use kernel::{mm::virt::VmaNew, prelude::*, sync::Arc};
use rdma::verbs::context;

#[vtable]
impl context::Operations<Rxe> for Context {
    fn create(rxe: &Arc<Rxe>) -> Result<Arc<Self>> {
        let context = Self::new()?;
        rxe.finder.open_context()?;
        Ok(context)
    }

    fn mmap(&self, vma: &VmaNew, offset: u64) -> Result {
        self.map_offer(vma, offset)
    }

    fn destroy(&self, rxe: &Rxe) {
        rxe.finder.close_context();
    }
}
