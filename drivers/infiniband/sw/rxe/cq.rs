// SPDX-License-Identifier: GPL-2.0

//! Completion queues: a mapped ring for a process, an array for a kernel consumer.

use crate::abi::completion::{Completion, ENTRY_LEN};
use crate::device::Device;
use crate::limits;
use crate::ring::Ring;
use kernel::prelude::*;
use kernel::rbtree::{RBTree, RBTreeNode};
use kernel::sync::{new_spinlock_irq, Arc, SpinLockIrq};
use rdma::new_bh_lock;
use rdma::sync::BhLock;
use rdma::verbs::cq::{self, Handlers, Notify, Sender};
use rdma::verbs::qp::QpRef;
use rdma::verbs::UserData;
use roce::Status;

/// A completion, with what either kind of queue needs to know.
pub(crate) struct Entry {
    pub(crate) completion: Completion,
    pub(crate) qp: QpRef,
    pub(crate) sender: Option<Sender>,
    pub(crate) solicited: bool,
}

/// What the caller of [`Cq::push`] owes, once it holds no lock.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Owed {
    Nothing,
    /// A call of the completion handler.
    Notification,
    /// The completion is lost, and its QP must fail.
    Overrun,
    /// The same for the first time: the consumer must be told, and every QP must fail.
    FirstOverrun,
}

enum Store {
    User {
        ring: Ring,
        producer: u32,
    },
    /// A power of two of places, and free-running indices.
    Kernel {
        places: KVVec<Option<cq::Completion>>,
        producer: usize,
        consumer: usize,
    },
}

struct State {
    store: Store,
    armed: Option<Notify>,
    has_overrun: bool,
}

#[pin_data]
pub(crate) struct Cq {
    device: Arc<Device>,
    pub(crate) handlers: Handlers,
    #[pin]
    state: SpinLockIrq<State>,
    /// The numbers of the QPs that complete here.
    #[pin]
    members: BhLock<RBTree<u32, ()>>,
}

fn place<T>(places: &mut [T], index: usize) -> Option<&mut T> {
    places.get_mut(index & places.len().wrapping_sub(1))
}

impl Store {
    #[inline]
    fn push(&mut self, entry: &Entry) -> bool {
        let Entry {
            completion,
            qp,
            sender,
            ..
        } = *entry;
        match self {
            Self::User { ring, producer } => {
                let bytes = completion.encode(sender.map(|sender| sender.is_ipv4));
                ring.push(producer, bytes[..].into())
            }
            Self::Kernel {
                places, producer, ..
            } => {
                let Some(free @ None) = place(places, *producer) else {
                    return false;
                };
                *free = Some(cq::Completion {
                    qp,
                    id: completion.id,
                    status: completion.status as u32,
                    opcode: completion.opcode,
                    flags: completion.flags,
                    length: completion.len,
                    extra: completion.ex,
                    datagram: sender,
                });
                *producer = producer.wrapping_add(1);
                true
            }
        }
    }

    fn is_empty(&self) -> bool {
        match self {
            Self::User { ring, producer } => ring.geometry.used(*producer, ring.consumer()) == 0,
            Self::Kernel {
                producer, consumer, ..
            } => producer == consumer,
        }
    }
}

fn check_size(entries: u32) -> Result {
    (1..=limits::CQ_ENTRIES)
        .contains(&entries)
        .then_some(())
        .ok_or(EINVAL)
}

/// A ring whose place has been told to the process.
fn user_ring(entries: u32, user: &UserData<'_, Device>) -> Result<Ring> {
    let ring = Ring::new(entries, ENTRY_LEN, Some(user.context()))?;
    user.reply(ring.map_info().as_bytes())?;
    Ok(ring)
}

impl Cq {
    #[inline]
    pub(crate) fn push(&self, entry: &Entry) -> Owed {
        let mut state = self.state.lock();
        if !state.store.push(entry) {
            let again = core::mem::replace(&mut state.has_overrun, true);
            return if again {
                Owed::Overrun
            } else {
                Owed::FirstOverrun
            };
        }
        let urgent = entry.solicited || entry.completion.status != Status::Success;
        match state
            .armed
            .take_if(|armed| urgent || *armed == Notify::Next)
        {
            Some(_) => Owed::Notification,
            None => Owed::Nothing,
        }
    }

    pub(crate) fn join(&self, qpn: u32) -> Result {
        let node = RBTreeNode::new(qpn, (), GFP_KERNEL_ACCOUNT)?;
        self.members.lock().insert(node);
        Ok(())
    }

    pub(crate) fn leave(&self, qpn: u32) {
        self.members.lock().remove(&qpn);
    }

    pub(crate) fn for_each_member(&self, visit: impl FnMut(u32)) {
        self.members.lock().keys().copied().for_each(visit);
    }
}

impl cq::Operations<Device> for Cq {
    fn create(
        device: &Arc<Device>,
        entries: u32,
        handlers: Handlers,
        user: Option<UserData<'_, Device>>,
    ) -> Result<(Arc<Self>, u32)> {
        check_size(entries)?;
        device.census.cqs.admit(|| {
            let (store, entries) = if let Some(user) = user {
                let ring = user_ring(entries, &user)?;
                let entries = ring.geometry.capacity();
                (Store::User { ring, producer: 0 }, entries)
            } else {
                let places = entries.next_power_of_two();
                let store = KVVec::from_elem(None, places as usize, GFP_KERNEL)?;
                (
                    Store::Kernel {
                        places: store,
                        producer: 0,
                        consumer: 0,
                    },
                    places,
                )
            };
            let cq = pin_init!(Self {
                device: device.clone(),
                handlers,
                state <- new_spinlock_irq!(State { store, armed: None, has_overrun: false }),
                members <- new_bh_lock!(RBTree::new()),
            });
            Ok((Arc::pin_init(cq, GFP_KERNEL_ACCOUNT)?, entries))
        })
    }

    fn resize(&self, entries: u32, user: UserData<'_, Device>) -> Result<u32> {
        check_size(entries)?;
        let ring = user_ring(entries, &user)?;
        let capacity = ring.geometry.capacity();
        ring.replace(&self.state, entries, |state| match &mut state.store {
            Store::User { ring, producer } => {
                let used = ring.geometry.used(*producer, ring.consumer());
                Some((ring, (producer.wrapping_sub(used), *producer)))
            }
            Store::Kernel { .. } => None,
        })?;
        Ok(capacity)
    }

    fn poll(&self, most: usize, take: impl FnMut(cq::Completion)) {
        if let Store::Kernel {
            places, consumer, ..
        } = &mut self.state.lock().store
        {
            let next = || {
                let completion = place(places, *consumer)?.take()?;
                *consumer = consumer.wrapping_add(1);
                Some(completion)
            };
            core::iter::from_fn(next).take(most).for_each(take);
        }
    }

    fn arm(&self, notify: Notify) -> bool {
        let mut state = self.state.lock();
        state.armed = state.armed.max(Some(notify));
        !state.store.is_empty()
    }

    fn destroy(&self) {
        self.device.census.cqs.give_back(1);
    }
}
