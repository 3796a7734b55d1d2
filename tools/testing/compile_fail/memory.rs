// SPDX-License-Identifier: GPL-2.0

//! A provider reaches only memory that has been lent to it, and only for as long as it is.

use kernel::sync::rcu;
use rdma::memory::{AllMemory, FastPages, Permission, SharedBuffer, Umem, UserRange, View};
use rdma::span::Source;
use rdma::verbs::{cq::Status, mr::Backing, wr::SendWr, Outstanding, Provider};

fn read(_: Option<View<'_>>) {}

fn keep<T: 'static>(_: T) {}

fn view_all_memory_through_any_dma_region(memory: Backing<'_>, guard: &rcu::Guard) {
    if let Backing::Dma(global) = memory {
        read(global.as_ref().and_then(|all| all.view(guard)));
        #[cfg(misuse)] // E0599
        read(global.view(guard));
    }
}

fn make_the_right_to_all_memory(real: AllMemory) {
    let _: AllMemory = real;
    #[cfg(misuse)] // E0624
    let _ = AllMemory::granted_by;
}

fn give_oneself_the_right_to_write(mut all: AllMemory, mut pages: FastPages, mut view: View<'_>) {
    let write = Permission::ReadWrite;
    // The rights are those of the consumer's request.
    pages.register();
    #[cfg(misuse)] // E0061
    pages.register(write);
    #[cfg(misuse)] // E0616
    let _ = pages.permission.replace(write);
    #[cfg(misuse)] // E0616
    let _ = core::mem::replace(&mut all.permission, write);
    #[cfg(misuse)] // E0616
    let _ = core::mem::replace(&mut view.permission, write);
}

fn use_fast_pages_after_invalidation(requests: &Outstanding, pages: &mut FastPages) {
    let guard = rcu::read_lock();
    let view = pages.view(&guard);
    #[cfg(misuse)] // E0502
    requests.invalidate(0, pages);
    #[cfg(misuse)] // E0502
    requests.invalidate_for_peer(0, pages);
    #[cfg(misuse)] // E0502
    pages.register();
    read(view);
    requests.invalidate(0, pages);
    requests.invalidate_for_peer(0, pages);
}

fn keep_a_copy_of_fast_pages(pages: FastPages) {
    let _: &FastPages = Clone::clone(&&pages);
    #[cfg(misuse)] // E0277
    let _: FastPages = Clone::clone(&pages);
}

/// Two spans may cover the same bytes, since Rust itself never touches those.
fn refer_to_shared_bytes(ring: &SharedBuffer) {
    let mut first = ring.span(0, 8);
    let second = ring.span(0, 8).into_source();
    first.copy_from(second);
    #[cfg(misuse)] // E0614
    let _ = &mut *first;
    #[cfg(misuse)] // E0277
    let _: &[u8] = second.into();
}

fn make_a_view(real: View<'_>) {
    read(Some(real));
    #[cfg(misuse)] // E0624
    let _ = View::of_addresses;
}

fn use_send_buffers_after_completion(requests: &mut Outstanding, done: Status) {
    let guard = rcu::read_lock();
    let view = requests.send_buffers(0).view(0, 1, &guard);
    #[cfg(misuse)] // E0502
    requests.complete_send(done);
    read(view);
    requests.complete_send(done);
}

fn use_receive_buffers_after_they_have_gone(requests: &mut Outstanding, done: Status) {
    let guard = rcu::read_lock();
    let view = requests.receive_buffers().view(0, 1, &guard);
    #[cfg(misuse)] // E0502
    requests.complete_receive(Err(done));
    #[cfg(misuse)] // E0502
    requests.take_receive(|| Some(()));
    read(view);
    requests.complete_receive(Err(done));
    requests.take_receive(|| Some(()));
}

/// A reset, and the destruction of a QP or a region, wait only for the guard.
fn outlast_the_guard(requests: &Outstanding, all: &AllMemory, pages: &FastPages) {
    let guards = (rcu::read_lock(), rcu::read_lock(), rcu::read_lock());
    let buffer = requests.send_buffers(0).view(0, 1, &guards.0);
    let views = [buffer, all.view(&guards.1), pages.view(&guards.2)];
    #[cfg(misuse)] // E0505
    drop(guards.0);
    #[cfg(misuse)] // E0505
    drop(guards.1);
    #[cfg(misuse)] // E0505
    drop(guards.2);
    views.map(read);
}

fn use_pages_after_unpinning(umem: Umem) {
    let view = umem.view();
    #[cfg(misuse)] // E0505
    drop(umem);
    read(Some(view));
}

fn keep_inline_data<P: Provider>(request: SendWr<'_, P>) {
    let piece: Option<Source<'_>> = request.inline_data().next();
    keep(piece.map(|piece| piece.len()));
    #[cfg(misuse)] // E0521
    keep(piece);
}

fn keep_the_arguments_of_a_verb(range: UserRange<'_>) {
    keep(range.pin(0.into()));
    #[cfg(misuse)] // E0521
    keep(range);
}
