// SPDX-License-Identifier: GPL-2.0

//! A kernel consumer follows the identifier and the QP pointer of a completion. A provider can
//! neither choose nor keep them.

use rdma::verbs::cq::{Received, Status};
use rdma::verbs::{qp::Init, wr::SendWr, Outstanding, Provider};

fn choose_what_completes(requests: &mut Outstanding, real: Received) {
    requests.complete_receive(Ok(Received { length: 1, ..real }));
    #[cfg(misuse)] // E0560
    requests.complete_receive(Ok(Received { id: 1, ..real }));
    #[cfg(misuse)] // E0560
    requests.complete_receive(Ok(Received { qp: 1, ..real }));
}

/// A receive's length is checked whatever the message was, and a send cannot pass for a receive.
fn avoid_the_check_of_a_length(requests: &mut Outstanding, real: Received) {
    requests.complete_send(Status::Success);
    #[cfg(misuse)] // E0560
    requests.complete_receive(Ok(Received { opcode: 0, ..real }));
    #[cfg(misuse)] // E0308
    requests.complete_send(real);
}

fn learn_an_identifier<P: Provider>(request: SendWr<'_, P>) {
    let _ = request.flags;
    #[cfg(misuse)] // E0616
    let _ = request.id;
}

fn keep_the_qp<P: Provider>(init: Init<'_, P>) {
    fn keep<T: 'static>(_: T) {}

    // It outlives the QP, but is emptied when that is destroyed.
    keep(init.outstanding);
    #[cfg(misuse)] // E0609
    keep(init.reference);
}

fn reach_the_qp(requests: Outstanding) {
    let _ = &requests;
    #[cfg(misuse)] // E0616
    let _ = &requests.0;
}

fn complete_through_a_second_hold(requests: Outstanding) {
    let _: &Outstanding = Clone::clone(&&requests);
    #[cfg(misuse)] // E0277
    let _: Outstanding = Clone::clone(&requests);
}

fn make_a_raw_completion() {
    #[cfg(misuse)] // E0432
    use rdma::abi::ib_wc;
    #[cfg(misuse)] // E0603
    use rdma::sys::ib_wc;
    use rdma::verbs::cq::Status;
}
