// SPDX-License-Identifier: GPL-2.0

//! Runs the driver's RoCEv2 transport and ring formats on the host.

#[path = "../../../../drivers/infiniband/sw/rxe"]
#[allow(dead_code)]
mod rxe {
    pub(crate) mod abi;
}
