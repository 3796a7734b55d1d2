// SPDX-License-Identifier: GPL-2.0

//! The address handles of datagrams, as they were at the post.
//!
//! Most adapters' libraries copy the address then. So a delay must not lose a datagram whose handle
//! is destroyed meanwhile.

use super::super::scene::Scene;
use crate::abi::send::Operand;
use crate::link::AddressHandle;
use kernel::prelude::*;
use kernel::sync::Arc;

/// A ring with a place for each request under way.
pub(crate) struct KeptHandles(KVVec<Option<Arc<AddressHandle>>>);

impl KeptHandles {
    /// Makes room for `window` requests. May sleep.
    pub(crate) fn new(window: u32) -> Result<Self> {
        let places = window.next_power_of_two() as usize;
        Ok(Self(KVVec::from_elem(None, places, GFP_KERNEL_ACCOUNT)?))
    }

    fn place(&mut self, index: u32) -> Option<&mut Option<Arc<AddressHandle>>> {
        let mask = self.0.len().wrapping_sub(1);
        self.0.get_mut(index as usize & mask)
    }

    /// Keeps the handle that request `index` names by its `operand`, if it names one.
    pub(crate) fn keep(&mut self, scene: &Scene<'_>, index: u32, operand: Operand) {
        if let (Operand::AddressHandle(_), Some(place)) = (operand, self.place(index)) {
            let device = &scene.qp.reporter.strict.device;
            *place = scene
                .link
                .address_handle(device, scene.memory.pd(), operand)
                .ok();
        }
    }

    /// The handle that is kept for request `index`.
    pub(crate) fn of(&mut self, index: u32) -> Option<&AddressHandle> {
        self.place(index)?.as_deref()
    }

    /// Lets go of the handle of request `index`, and returns it.
    pub(crate) fn take(&mut self, index: u32) -> Option<Arc<AddressHandle>> {
        self.place(index)?.take()
    }

    pub(crate) fn reset(&mut self) {
        self.0.fill(None);
    }
}
