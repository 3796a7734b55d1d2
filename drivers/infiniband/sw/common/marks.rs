// SPDX-License-Identifier: GPL-2.0

//! What the guest's library and the driver tell each other in a ring, beside the requests.
//!
//! The library sees the program's calls, which the driver does not. It leaves its marks in the ring
//! so that each is there by the time that its request is, and needs no system call. Every mark is
//! a `u32`. A process may write anything there, which can only harm itself.

use core::num::NonZeroU32;

/// The number that the guest has given to one call stack of a program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Site(pub NonZeroU32);

impl Site {
    /// Reads a mark, in which 0 stands for no site.
    pub fn from_mark(mark: u32) -> Option<Self> {
        NonZeroU32::new(mark).map(Self)
    }

    /// The mark for `site`.
    pub fn to_mark(site: Option<Self>) -> u32 {
        site.map_or(0, |site| site.0.get())
    }
}

/// The offsets of the marks in a ring's header. They lie in the padding of `struct rxe_queue_buf`.
pub mod offset {
    /// Written by the driver, in a send ring: it is bound to look at the ring again. So an unsignaled
    /// post needs no doorbell, unless the ring then holds more requests than this. It is 0 in strict
    /// mode.
    ///
    /// The driver clears it and then looks, and the library posts and then reads it. Each needs a
    /// full barrier in between.
    pub const DOORBELL_WAIVER: usize = 60;
    /// Written by the driver: the offset of an array that has the [site](super::Site) of each
    /// slot's request. It is 0 if the ring has none, and then the marks below mean nothing.
    pub const SITES: usize = 64;
    /// Written by the library, in a send ring: the site of the QP's latest `ibv_modify_qp()`.
    pub const MODIFIED_AT: usize = 68;
    /// Written by the library, in a send ring: 1 if it keeps [`POLLED`] up to date.
    pub const COUNTS_POLLS: usize = 72;
    /// Written by the library: how many successful send completions the program has been given since
    /// the QP was reset, with those that it is about to be given.
    pub const POLLED: usize = 76;
    /// Written by the driver: 1 while it has buffers to check before their completions are polled.
    /// The library then rings the doorbell after raising [`POLLED`], before the program goes on.
    pub const AWAITS_POLL: usize = 80;
}
