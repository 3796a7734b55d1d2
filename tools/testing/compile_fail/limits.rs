// SPDX-License-Identifier: GPL-2.0

//! The core divides by some of a provider's numbers, and indexes by others. A provider cannot give
//! one that is out of range.

use core::num::NonZeroU32;
use rdma::verbs::limits::{Capabilities, Limits};
use rdma::verbs::qp::Created;

fn give_a_divisor_of_zero(limits: &mut Limits, device: &mut Capabilities) {
    limits.max_sge_rd = NonZeroU32::MIN;
    #[cfg(misuse)] // E0308
    let _ = core::mem::replace(&mut limits.max_sge_rd, 0);
    #[cfg(misuse)] // E0308
    let _ = core::mem::replace(&mut limits.max_send_sge, 0);
    #[cfg(misuse)] // E0308
    let _ = core::mem::replace(&mut limits.max_fast_reg_page_list_len, 0);
    #[cfg(misuse)] // E0308
    let _ = core::mem::replace(&mut device.page_size_cap, 0);
}

/// This one makes the core register memory for READs by itself.
fn set_a_limit_that_is_not_checked(limits: &Limits) {
    let _ = limits.max_qp;
    #[cfg(misuse)] // E0609
    let _ = limits.max_sgl_rd;
}

/// The crate numbers a GSI QP itself, and asks only other kinds for their number.
fn number_a_new_qp<T>(real: Created<T>) {
    let _ = &real.capacity;
    #[cfg(misuse)] // E0560
    let _ = Created { number: 2, ..real };
}
