// SPDX-License-Identifier: GPL-2.0

//! What the RDMA core calls. Arguments are checked here, and the work is left to the layers below.

mod admission;
mod ah;
mod context;
mod cq;
mod device;
mod mr;
mod pd;
mod qp;
mod srq;

pub(crate) use device::{Rxe, Shared};
