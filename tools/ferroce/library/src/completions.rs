// SPDX-License-Identifier: GPL-2.0

//! Sees each completion that the program polls, in strict mode.
//!
//! The driver cannot see a poll, so it is told how many send completions each QP has given out. And
//! the completions of a QP that has been destroyed are dropped, as most adapters' libraries do.

use crate::abi::{CqEx, Object, Qp, Wc, WC_RECV, WC_SUCCESS};
use crate::call::Call;
use crate::lock::Lock;
use crate::provider::{Original, Table};
use crate::records::Records;
use crate::ring::Ring;
use crate::{doorbell, switches};
use alloc::collections::BTreeMap;
use core::ffi::c_int;
use core::slice;
use ferroce_protocol::Step;
use rxe_common::strict::Check;

type PollCq = unsafe extern "C" fn(cq: *mut Object, count: c_int, *mut Wc) -> c_int;

static POLL_CQ: Original<PollCq> = Original::new();
/// For each CQ, by its address, the QPs that complete there, by their numbers.
static MEMBERS: Records<Lock<BTreeMap<u32, Member>>> = Records::new();

#[derive(Clone, Copy)]
struct Member {
    /// The kernel's number for the QP, among the context's objects.
    handle: u32,
    /// It is `None` without marks, and while the QP is being destroyed.
    send_ring: Option<Ring>,
}

/// What becomes of a completion.
#[derive(PartialEq)]
pub enum Fate {
    Kept,
    Purged,
}

/// Where a QP is a member.
pub struct Membership {
    cqs: [*mut Object; 2],
    qp_num: u32,
}

impl Membership {
    pub fn of(qp: &Qp) -> Self {
        Self {
            cqs: [qp.send_cq, qp.recv_cq],
            qp_num: qp.qp_num,
        }
    }

    /// Sets the QP's entry in both of its CQs, and returns what it was.
    fn set(&self, member: Option<Member>) -> Option<Member> {
        let mut old = None;
        for cq in self.cqs {
            let Some(members) = MEMBERS.get(cq.addr()) else {
                continue;
            };
            let replaced = match member {
                Some(member) => members.lock().insert(self.qp_num, member),
                None => members.lock().remove(&self.qp_num),
            };
            old = old.or(replaced);
        }
        old
    }
}

pub fn wrap(table: &mut Table) {
    // SAFETY: This is the function's type.
    unsafe { table.wrap(table.shown.poll_cq, &POLL_CQ, poll_cq) };
}

/// `cq` has just been made.
pub fn add_cq(cq: *mut Object) {
    MEMBERS
        .get_or_insert(cq.addr(), || Lock::new(BTreeMap::new()))
        .lock()
        .clear();
}

/// `qp` has just been made.
pub fn add_qp(qp: &Qp, send_ring: Option<Ring>) {
    let handle = qp.handle;
    Membership::of(qp).set(Some(Member { handle, send_ring }));
}

/// Lets `destroy` destroy a QP, and returns its error.
pub fn destroy_qp(qp: Membership, destroy: impl FnOnce() -> c_int) -> c_int {
    // Other threads may poll meanwhile, and must not touch the ring as it is unmapped.
    let going = Member {
        handle: 0,
        send_ring: None,
    };
    let member = qp.set(Some(going));
    let error = destroy();
    qp.set(member.filter(|_| error != 0));
    error
}

unsafe extern "C" fn poll_cq(cq: *mut Object, room: c_int, completions: *mut Wc) -> c_int {
    let mut kept = 0;
    // A program takes the CQ for empty if it gets fewer than it has room for. So the place of each
    // purged completion is filled again.
    loop {
        // SAFETY: The arguments are the program's, less the part of its array that is filled.
        let count = unsafe { POLL_CQ.get()(cq, room - kept, completions.add(kept as usize)) };
        if count <= 0 {
            return if kept > 0 { kept } else { count };
        }
        let end = kept + count;
        // SAFETY: The provider has filled the array that far.
        let polled = unsafe { slice::from_raw_parts_mut(completions, end as usize) };
        for index in kept as usize..polled.len() {
            let wc = polled[index];
            // SAFETY: The program has passed a CQ.
            if unsafe { see(cq, wc.qp_num, wc.status, wc.opcode) } == Fate::Kept {
                polled[kept as usize] = wc;
                kept += 1;
            }
        }
        if kept == end {
            return kept;
        }
    }
}

/// # Safety
///
/// The provider is showing a completion of `cq`.
pub unsafe fn see_extended(cq: *mut CqEx) -> Fate {
    // SAFETY: The caller vouches for it.
    unsafe {
        let Some(read_qp_num) = (*cq).read_qp_num else {
            return Fate::Kept;
        };
        see(
            cq.cast(),
            read_qp_num(cq),
            (*cq).status,
            ((*cq).read_opcode)(cq),
        )
    }
}

/// # Safety
///
/// `cq` is a CQ.
unsafe fn see(cq: *mut Object, qp_num: u32, status: u32, opcode: u32) -> Fate {
    let Some(members) = MEMBERS.get(cq.addr()) else {
        return Fate::Kept;
    };
    // SAFETY: The caller vouches for it.
    let context = unsafe { (*cq).context };
    let members = members.lock();
    let Some(member) = members.get(&qp_num) else {
        if switches::setting().has(Check::PurgedCompletions) {
            return Fate::Purged;
        }
        return Fate::Kept;
    };
    if status != WC_SUCCESS {
        return Fate::Kept;
    }
    if opcode & WC_RECV != 0 {
        // SAFETY: A CQ's context is open.
        unsafe { Call::new(c"ibv_poll_cq", context) }.list(Step::Receive, 1);
    } else if member.send_ring.is_some_and(|ring| ring.count_poll()) {
        // SAFETY: A CQ's context is open.
        doorbell::ring(unsafe { &*context }, member.handle);
    }
    Fate::Kept
}
