// SPDX-License-Identifier: GPL-2.0

//! Address handles, which work requests name by number.

use crate::device::Device;
use crate::pd::{Pd, PdId};
use crate::route::Route;
use kernel::alloc::Flags;
use kernel::prelude::*;
use kernel::sync::Arc;
use rdma::verbs::ah::{self, Address, AddressVector};
use rdma::verbs::UserData;

/// What a handle's number stands for. Modifying the handle replaces it.
pub(crate) struct Destination {
    pub(crate) pd: PdId,
    pub(crate) route: Route,
}

pub(crate) struct Ah {
    pd: Arc<Pd>,
    pub(crate) number: u32,
}

impl Ah {
    fn point_at(&self, address: &Address, flags: Flags) -> Result {
        let device = &self.pd.device;
        let destination = Destination {
            pd: self.pd.id,
            route: Route::new(device, address)?,
        };
        device
            .destinations
            .publish(self.number, Arc::new(destination, flags)?, flags)
    }
}

impl ah::Operations<Device> for Ah {
    fn create(
        pd: &Arc<Pd>,
        address: &Address,
        user: Option<UserData<'_, Device>>,
        flags: Flags,
    ) -> Result<Arc<Self>> {
        let device = &pd.device;
        let build = |number: u32| {
            let ah = Arc::new(
                Self {
                    pd: pd.clone(),
                    number,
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
        device.census.ahs.admit(|| {
            // Zero tells the library that the kernel has no numbers.
            let number = device.destinations.reserve_next(1..=u32::MAX, flags)?;
            build(number).inspect_err(|_| device.destinations.remove(number))
        })
    }

    fn modify(&self, address: &Address) -> Result {
        self.point_at(address, GFP_ATOMIC)
    }

    fn query(&self) -> Option<AddressVector> {
        Some(self.pd.device.destinations.get(self.number)?.route.vector)
    }

    fn destroy(&self) {
        self.pd.device.destinations.remove(self.number);
        self.pd.device.census.ahs.give_back(1);
    }
}
