// SPDX-License-Identifier: GPL-2.0

//! What this crate does in an older kernel's place.
//!
//! It is not a module of `compat`, because it uses `net`, and `net` uses `compat`.

#[cfg(LACKS_PORT_EVENTS)]
mod port_events;

use kernel::prelude::*;

/// Keeps the substitutes working. It must outlive the driver's devices.
pub(crate) struct Substitutes {
    #[cfg(LACKS_FAST_CRC32)]
    _crc: crate::compat::FastCrc,
    #[cfg(LACKS_PORT_EVENTS)]
    _port_events: crate::net::Notifier<port_events::PortEvents>,
}

impl Substitutes {
    /// May sleep, and take the RTNL lock. So may the drop.
    pub(crate) fn new(_driver_id: u32) -> Result<Self> {
        Ok(Self {
            #[cfg(LACKS_FAST_CRC32)]
            _crc: crate::compat::FastCrc::new(),
            #[cfg(LACKS_PORT_EVENTS)]
            _port_events: port_events::PortEvents::listen(_driver_id)?,
        })
    }
}
