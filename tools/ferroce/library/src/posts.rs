// SPDX-License-Identifier: GPL-2.0

//! `ibv_post_send()`, `ibv_post_recv()` and `ibv_post_srq_recv()`.
//!
//! Each request is marked with the site of its post before the provider lets the driver see it.

use crate::abi::{
    Object, Qp, Wr, QPS_RESET, QPS_RTS, WR_ATOMIC_CMP_AND_SWP, WR_ATOMIC_FETCH_AND_ADD,
};
use crate::call::{clue, Call};
use crate::lock::Lock;
use crate::provider::{Original, Table};
use crate::records::Records;
use crate::ring::Ring;
use crate::{switches, unfit};
use core::ffi::c_int;
use core::slice;
use ferroce_protocol::{Reason, Step};
use rxe_common::injection::Verb;

type Post<Queue> = unsafe extern "C" fn(*mut Queue, first: *mut Wr, bad: *mut *mut Wr) -> c_int;

const IBV_SEND_INLINE: u32 = 1 << 3;

static POST_SEND: Original<Post<Qp>> = Original::new();
static POST_RECV: Original<Post<Qp>> = Original::new();
static POST_SRQ_RECV: Original<Post<Object>> = Original::new();

/// By the address of their QP.
pub static SEND_QUEUES: Queues = Queues(Records::new());
/// By the address of their QP or SRQ.
pub static RECEIVE_QUEUES: Queues = Queues(Records::new());

/// What the library keeps for a work queue in strict mode. Its lock is held during each post, so
/// that no other thread's requests take the slots that have been marked.
#[derive(Default)]
pub struct Queue {
    pub ring: Option<Ring>,
    pub max_sge: u32,
    pub max_inline: u32,
    /// How many requests have been begun since `ibv_wr_start()`.
    pub begun: u32,
    /// Why the provider will refuse those, if one of them is wrong.
    pub wrong: Option<Reason>,
}

impl Queue {
    pub fn too_many_sges(&self, count: u64, limit_field: &'static str) -> Option<Reason> {
        beyond_limit("num_sge", count, limit_field, self.max_sge)
    }

    pub fn too_much_inline(&self, length: u64) -> Option<Reason> {
        beyond_limit(
            "the inline data's length",
            length,
            "max_inline_data",
            self.max_inline,
        )
    }
}

fn beyond_limit(field: &str, value: u64, limit_field: &str, limit: u32) -> Option<Reason> {
    (value > limit.into()).then(|| Reason::BeyondLimit {
        field: field.into(),
        value,
        limit_field: limit_field.into(),
        limit: limit.into(),
    })
}

pub struct Queues(Records<Lock<Queue>>);

impl Queues {
    /// Keeps `queue` for a QP or an SRQ that has just been made.
    pub fn add<T>(&self, owner: *mut T, queue: Queue) {
        *self
            .0
            .get_or_insert(owner.addr(), || Lock::new(Queue::default()))
            .lock() = queue;
    }

    /// There is none outside strict mode.
    pub fn of<T>(&self, owner: *mut T) -> Option<&Lock<Queue>> {
        if !switches::is_strict() {
            return None;
        }
        self.0.get(owner.addr())
    }
}

pub fn wrap(table: &mut Table) {
    // SAFETY: These are the functions' types.
    unsafe {
        table.wrap(table.shown.post_send, &POST_SEND, post_send);
        table.wrap(table.shown.post_recv, &POST_RECV, post_recv);
        table.wrap(table.shown.post_srq_recv, &POST_SRQ_RECV, post_srq_recv);
    }
}

/// The program's list of requests, and the place for the first that fails.
struct List {
    first: *mut Wr,
    bad: *mut *mut Wr,
}

impl List {
    /// How many requests it has, up to `most`. A wrong program's list may have no end.
    fn len(&self, most: u32) -> u32 {
        let mut count = 0;
        let mut next = self.first;
        while !next.is_null() && count < most {
            count += 1;
            // SAFETY: The program has passed a list.
            next = unsafe { (*next).next };
        }
        count
    }

    /// The request that the provider has refused. It names none if the driver has refused them all.
    fn refused(&self) -> Option<&Wr> {
        // SAFETY: The provider has set it to null or to a request of the list.
        unsafe { self.bad.as_ref()?.as_ref() }
    }

    fn refuse_all(&self) {
        // SAFETY: The program has passed a place for it, or null.
        if let Some(bad) = unsafe { self.bad.as_mut() } {
            *bad = self.first;
        }
    }

    /// Marks the requests, and lets `post` post them, unless an injection rule fails the call.
    fn post(
        &self,
        call: &Call,
        queue: Option<&Lock<Queue>>,
        post: impl FnOnce() -> c_int,
    ) -> Posted {
        if let Some(errno) = call.injected_errno() {
            self.refuse_all();
            return Posted::Injected(errno);
        }
        let Some(queue) = queue else {
            return Posted::Done {
                error: post(),
                count: 0,
            };
        };
        let site = call.site();
        let queue = queue.lock();
        let mut count = 0;
        if let Some(ring) = queue.ring {
            count = self.len(ring.room());
            ring.mark(0..count, site);
        }
        Posted::Done {
            error: post(),
            count,
        }
    }
}

enum Posted {
    /// A rule has failed the call with this errno.
    Injected(c_int),
    /// The provider has been given the list, and had room for `count` of its requests.
    Done { error: c_int, count: u32 },
}

unsafe extern "C" fn post_send(qp: *mut Qp, first: *mut Wr, bad: *mut *mut Wr) -> c_int {
    // SAFETY: The program has passed a QP.
    let call = unsafe { Call::new(c"ibv_post_send", (*qp).context) }.counts_as(Verb::PostSend);
    if switches::has_profiles() {
        // SAFETY: The program has passed a list.
        if let Some(unfit) = unsafe { unfit::first_of(first, call.profile()) } {
            // SAFETY: These are the program's own arguments, but for the end of its list.
            let error =
                unsafe { unfit.post_earlier(first, |first| post_fit_sends(&call, qp, first, bad)) };
            if error != 0 {
                return error;
            }
            List {
                first: unfit.request,
                bad,
            }
            .refuse_all();
            call.returned_with(libc::EINVAL, |_| call.beyond_profile(unfit.excess));
            return libc::EINVAL;
        }
    }
    // SAFETY: These are the program's own arguments.
    unsafe { post_fit_sends(&call, qp, first, bad) }
}

/// # Safety
///
/// As for `ibv_post_send()`.
unsafe fn post_fit_sends(call: &Call, qp: *mut Qp, first: *mut Wr, bad: *mut *mut Wr) -> c_int {
    let list = List { first, bad };
    let queue = SEND_QUEUES.of(qp);
    // SAFETY: These are the program's own arguments.
    match list.post(call, queue, || unsafe { POST_SEND.get()(qp, first, bad) }) {
        Posted::Injected(errno) => {
            call.returned(errno);
            errno
        }
        Posted::Done { error, count } => {
            // SAFETY: The program has passed a QP.
            let state = unsafe { (*qp).state };
            call.returned_with(error, |errno| {
                clue(explain_send(queue, &list, state, errno))
            });
            if error == 0 {
                call.list(Step::Send, count);
            }
            error
        }
    }
}

fn explain_send(
    queue: Option<&Lock<Queue>>,
    list: &List,
    state: u32,
    errno: c_int,
) -> Option<Reason> {
    if state < QPS_RTS {
        return Some(Reason::NotReady(state));
    }
    if errno == libc::ENOMEM {
        return Some(Reason::SendQueueFull);
    }
    let queue = queue?.lock();
    let request = list.refused()?;
    let sge_count = request.num_sge as u32;
    if let Some(reason) = queue.too_many_sges(sge_count.into(), "max_send_sge") {
        return Some(reason);
    }
    if matches!(
        request.opcode,
        WR_ATOMIC_CMP_AND_SWP | WR_ATOMIC_FETCH_AND_ADD
    ) {
        return Some(Reason::BadAtomic);
    }
    // SAFETY: A send request has flags after its opcode.
    let flags = unsafe {
        list.bad
            .read()
            .byte_add(core::mem::offset_of!(Wr, send_flags))
            .cast::<u32>()
            .read()
    };
    if flags & IBV_SEND_INLINE == 0 || sge_count == 0 {
        return None;
    }
    // SAFETY: The request has that many entries.
    let sges = unsafe { slice::from_raw_parts(request.sg_list, sge_count as usize) };
    queue.too_much_inline(sges.iter().map(|sge| u64::from(sge.length)).sum())
}

unsafe extern "C" fn post_recv(qp: *mut Qp, first: *mut Wr, bad: *mut *mut Wr) -> c_int {
    // SAFETY: The program has passed a QP, and the arguments are its own.
    unsafe {
        let call = Call::new(c"ibv_post_recv", (*qp).context);
        let is_reset = (*qp).state == QPS_RESET;
        let too_early = is_reset.then_some(Reason::NotReady(QPS_RESET));
        let post = || POST_RECV.get()(qp, first, bad);
        post_receives(
            call,
            RECEIVE_QUEUES.of(qp),
            &List { first, bad },
            too_early,
            post,
        )
    }
}

unsafe extern "C" fn post_srq_recv(srq: *mut Object, first: *mut Wr, bad: *mut *mut Wr) -> c_int {
    // SAFETY: The program has passed an SRQ, and the arguments are its own.
    unsafe {
        let call = Call::new(c"ibv_post_srq_recv", (*srq).context);
        let post = || POST_SRQ_RECV.get()(srq, first, bad);
        post_receives(
            call,
            RECEIVE_QUEUES.of(srq),
            &List { first, bad },
            None,
            post,
        )
    }
}

/// `too_early` is the reason for a failure if the QP's state takes no receives.
fn post_receives(
    call: Call,
    queue: Option<&Lock<Queue>>,
    list: &List,
    too_early: Option<Reason>,
    post: impl FnOnce() -> c_int,
) -> c_int {
    let call = call.counts_as(Verb::PostRecv);
    match list.post(&call, queue, post) {
        Posted::Injected(errno) => {
            call.returned(errno);
            errno
        }
        Posted::Done { error, .. } => {
            call.returned_with(error, |errno| {
                clue(explain_receive(queue, list, errno).or(too_early))
            });
            error
        }
    }
}

fn explain_receive(queue: Option<&Lock<Queue>>, list: &List, errno: c_int) -> Option<Reason> {
    if errno == libc::ENOMEM {
        return Some(Reason::ReceiveQueueFull);
    }
    let sge_count = list.refused()?.num_sge as u32;
    queue?
        .lock()
        .too_many_sges(sge_count.into(), "the queue's max_sge")
}
