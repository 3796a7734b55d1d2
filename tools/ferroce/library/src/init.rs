// SPDX-License-Identifier: GPL-2.0

//! The library's own system calls: to the guest's init, and to the driver's file of rules.
//!
//! The program must not notice them. They keep its `errno`, and no thread is cancelled in them.

use crate::lock::Uncancellable;
use alloc::ffi::CString;
use alloc::format;
use core::ffi::c_int;
use core::mem;
use ferroce_protocol::{Message, MAX_MESSAGE, RULES, SOCKET};
use rxe_common::injection::Verb;

pub fn errno() -> c_int {
    // SAFETY: Each thread has one.
    unsafe { *libc::__errno_location() }
}

pub fn set_errno(errno: c_int) {
    // SAFETY: Each thread has one.
    unsafe { *libc::__errno_location() = errno };
}

/// Does `work`, which makes system calls, without a trace in the program.
pub fn unnoticed<T>(work: impl FnOnce() -> T) -> T {
    let _uncancellable = Uncancellable::new();
    let programs_errno = errno();
    let result = work();
    set_errno(programs_errno);
    result
}

/// Repeats a system call for as long as signals interrupt it.
fn restarting(mut call: impl FnMut() -> isize) -> isize {
    loop {
        let result = call();
        if result >= 0 || errno() != libc::EINTR {
            return result;
        }
    }
}

/// Sends `message` to init, and returns its answer. That is 0 if init cannot be reached.
pub fn tell(message: &Message) -> u32 {
    let mut room = [0; MAX_MESSAGE];
    let Ok(bytes) = postcard::to_slice(message, &mut room) else {
        return 0;
    };
    let mut address = libc::sockaddr_un {
        sun_family: libc::AF_UNIX as libc::sa_family_t,
        sun_path: [0; 108],
    };
    for (to, from) in address.sun_path.iter_mut().zip(SOCKET.bytes()) {
        *to = from as libc::c_char;
    }
    let address_len = mem::size_of_val(&address) as libc::socklen_t;
    let mut answer = [0; size_of::<u32>()];
    // SAFETY: Each pointer goes with the length of its variable. If a call fails, so do the others.
    unnoticed(|| unsafe {
        let socket = libc::socket(libc::AF_UNIX, libc::SOCK_SEQPACKET | libc::SOCK_CLOEXEC, 0);
        if socket < 0 {
            return;
        }
        restarting(|| libc::connect(socket, (&raw const address).cast(), address_len) as isize);
        restarting(|| {
            libc::send(
                socket,
                bytes.as_ptr().cast(),
                bytes.len(),
                libc::MSG_NOSIGNAL,
            )
        });
        restarting(|| libc::recv(socket, answer.as_mut_ptr().cast(), answer.len(), 0));
        libc::close(socket);
    });
    u32::from_ne_bytes(answer)
}

/// Counts a call of `verb` against the rules of `device`. Returns the errno of one that fires.
pub fn injected_errno(device: &str, verb: Verb) -> Option<c_int> {
    let path = CString::new(RULES).expect("it has no NUL");
    let line = format!("{device} calls {verb}");
    // SAFETY: The path is a string, and the pointer goes with the length of `line`.
    let errno = unnoticed(|| unsafe {
        let file = libc::open(path.as_ptr(), libc::O_WRONLY | libc::O_CLOEXEC);
        if file < 0 {
            return None;
        }
        let written = libc::write(file, line.as_ptr().cast(), line.len());
        let errno = errno();
        libc::close(file);
        (written < 0).then_some(errno)
    });
    // The driver says that of a device which is not its own.
    errno.filter(|errno| *errno != libc::ENXIO)
}
