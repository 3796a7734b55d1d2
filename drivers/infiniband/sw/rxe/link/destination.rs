// SPDX-License-Identifier: GPL-2.0

//! Where a QP or an address handle sends.

use crate::abi::send;
use crate::device::{Device, PORT};
use crate::memory::PdId;
use crate::net::Path;
use kernel::alloc::Flags;
use kernel::prelude::*;
use kernel::sync::Arc;
use rdma::verbs::ah::{Address, AddressVector};

/// An address vector and the path that leads to it.
pub(crate) struct Destination {
    pub(crate) vector: AddressVector,
    pub(crate) path: Path,
    /// The destination is on the same device, and packets skip the network.
    pub(crate) is_loopback: bool,
}

impl Destination {
    /// This may be called in any context.
    pub(crate) fn new(device: &Device, address: &Address) -> Result<Self> {
        let vector = address.vector;
        let path = Path::new(device.port()?, &address.netdev, &vector)?;
        let is_loopback =
            device.has_loopback && (vector.source == vector.destination || path.is_local());
        Ok(Self {
            vector,
            path,
            is_loopback,
        })
    }
}

/// What an address handle's number stands for. It never changes: `modify_ah` makes a new one.
pub(crate) struct AddressHandle {
    pub(crate) pd: PdId,
    pub(crate) destination: Destination,
}

impl AddressHandle {
    pub(crate) fn new(device: &Device, pd: PdId, to: &Address, flags: Flags) -> Result<Arc<Self>> {
        let destination = Destination::new(device, to)?;
        Ok(Arc::new(Self { pd, destination }, flags)?)
    }

    /// A handle for one datagram, whose address an old rdma-core has written into the request.
    #[cold]
    pub(super) fn from_vector(
        device: &Device,
        pd: PdId,
        given: &send::Vector,
    ) -> Result<Arc<Self>> {
        let mut address = device
            .handle
            .address(PORT, given.sgid_index, given.dgid.into())?;
        address.vector.flow_label = given.flow_label;
        address.vector.hop_limit = given.hop_limit;
        address.vector.traffic_class = given.traffic_class;
        Self::new(device, pd, &address, GFP_ATOMIC)
    }
}
