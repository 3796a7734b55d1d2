// SPDX-License-Identifier: GPL-2.0

//! Fails the steps of rdma_cm when an injection rule says so.
//!
//! librdmacm talks to the kernel with `write()`, which the library intercepts. The kernel does each
//! step as usual, and its event is then turned into that of a failure.

use crate::imports::Import;
use crate::{init, stack, switches};
use alloc::format;
use alloc::string::String;
use core::ffi::{c_int, c_void, CStr};
use ferroce_protocol::Message;
use rxe_common::injection::Verb;

// The commands of <rdma/rdma_user_cm.h>.
const ACCEPT: u32 = 8;
const REJECT: u32 = 9;
const DISCONNECT: u32 = 10;
const GET_EVENT: u32 = 12;

// The values of `enum rdma_cm_event_type`.
const ADDR_RESOLVED: u32 = 0;
const ADDR_ERROR: u32 = 1;
const ROUTE_RESOLVED: u32 = 2;
const ROUTE_ERROR: u32 = 3;
const CONNECT_RESPONSE: u32 = 5;
const REJECTED: u32 = 8;
const ESTABLISHED: u32 = 9;

/// The reason for a rejection that a peer's `rdma_reject()` gives.
const CONSUMER_REJECT: i32 = 28;
const STEPS: [Verb; 4] = [
    Verb::ResolveAddr,
    Verb::ResolveRoute,
    Verb::Connect,
    Verb::Disconnect,
];

/// `struct rdma_ucm_cmd_hdr`, and the command that follows it.
#[repr(C)]
struct Command<Body> {
    number: u32,
    in_size: u16,
    out_size: u16,
    body: Body,
}

/// `struct rdma_ucm_conn_param`.
#[repr(C)]
struct ConnectionParameters {
    qp_num: u32,
    qkey: u32,
    private_data: [u8; 256],
    private_data_len: u8,
    limits: [u8; 6],
    valid: u8,
}

/// The start of `struct rdma_ucm_event_resp`.
#[repr(C)]
struct Event {
    uid: u64,
    id: u32,
    kind: u32,
    status: i32,
    connection: ConnectionParameters,
}

/// The start of `struct rdma_ucm_accept`.
#[repr(C)]
struct Accept {
    uid: u64,
    connection: ConnectionParameters,
    id: u32,
}

/// `struct rdma_ucm_reject`, with which `struct rdma_ucm_disconnect` starts.
#[repr(C)]
struct Ending {
    id: u32,
    no_private_data: [u8; 260],
}

/// Does nothing if the program has not loaded librdmacm.
pub fn intercept() {
    if let Some(import) = Import::find(b"librdmacm.so", c"write") {
        // SAFETY: It has the signature of `write()`, and does its work.
        unsafe { import.redirect(write as *mut c_void) };
    }
}

unsafe extern "C" fn write(file: c_int, bytes: *const c_void, size: usize) -> isize {
    // SAFETY: These are librdmacm's own arguments.
    let written = unsafe { libc::write(file, bytes, size) };
    let is_wanted = switches::lists_calls() || STEPS.into_iter().any(switches::has_rule);
    if is_wanted && written > 0 && init::unnoticed(|| is_rdma_cm(file)) {
        // SAFETY: The kernel has taken the bytes for a command.
        unsafe { see_command(file, bytes) };
    }
    written
}

/// rsockets writes to other files too.
fn is_rdma_cm(file: c_int) -> bool {
    let link = format!("/proc/self/fd/{file}\0");
    let mut path = [0u8; 64];
    // SAFETY: The link is a string, and the length is that of `path`.
    let length =
        unsafe { libc::readlink(link.as_ptr().cast(), path.as_mut_ptr().cast(), path.len()) };
    length > 0 && path[..length as usize].ends_with(b"/rdma_cm")
}

/// # Safety
///
/// The kernel has just carried out the command at `bytes`.
unsafe fn see_command(file: c_int, bytes: *const c_void) {
    // SAFETY: The number says what the body is. That of GET_EVENT points to the event.
    unsafe {
        match (*bytes.cast::<Command<()>>()).number {
            GET_EVENT => see_event(file, &mut *(*bytes.cast::<Command<*mut Event>>()).body),
            ACCEPT => {
                let accept = &(*bytes.cast::<Command<Accept>>()).body;
                // The active side accepts without parameters, and is then connected.
                if accept.connection.valid == 0 {
                    see_connection(file, accept.id);
                }
            }
            _ => {}
        }
    }
}

fn see_event(file: c_int, event: &mut Event) {
    match event.kind {
        ADDR_RESOLVED => fail_resolution(event, Verb::ResolveAddr, ADDR_ERROR),
        ROUTE_RESOLVED => fail_resolution(event, Verb::ResolveRoute, ROUTE_ERROR),
        CONNECT_RESPONSE => {
            if reach(Verb::Connect).is_some() {
                end(file, REJECT, event.id);
                event.kind = REJECTED;
                event.status = CONSUMER_REJECT;
                event.connection.private_data_len = 0;
            }
        }
        ESTABLISHED => see_connection(file, event.id),
        _ => {}
    }
}

fn fail_resolution(event: &mut Event, step: Verb, failure: u32) {
    if let Some(errno) = reach(step) {
        event.kind = failure;
        event.status = -errno;
    }
}

/// The connection `id` has been established.
fn see_connection(file: c_int, id: u32) {
    if reach(Verb::Disconnect).is_some() {
        end(file, DISCONNECT, id);
    }
}

/// The program has reached `step`. Returns the errno of a rule that fails it.
fn reach(step: Verb) -> Option<c_int> {
    if !switches::lists_calls() && !switches::has_rule(step) {
        return None;
    }
    let device = init::unnoticed(hosts_device)?;
    if switches::lists_calls() {
        init::tell(&Message::Called {
            device: device.clone(),
            step: step.into(),
            count: 1,
            site: stack::site(),
        });
    }
    if !switches::has_rule(step) {
        return None;
    }
    init::injected_errno(&device, step)
}

/// The first device of the program's host. The address that is being resolved has none yet.
fn hosts_device() -> Option<String> {
    // SAFETY: The path is a string. An entry's name is one too, and lasts until the next call.
    unsafe {
        let folder = libc::opendir(c"/sys/class/infiniband".as_ptr());
        if folder.is_null() {
            return None;
        }
        let mut first: Option<String> = None;
        while let Some(entry) = libc::readdir(folder).as_ref() {
            let name = CStr::from_ptr(entry.d_name.as_ptr()).to_string_lossy();
            if !name.starts_with('.') && first.as_deref().is_none_or(|first| *name < *first) {
                first = Some(name.into());
            }
        }
        libc::closedir(folder);
        first
    }
}

/// Rejects or disconnects the connection `id`, as `number` says.
fn end(file: c_int, number: u32, id: u32) {
    let command = Command {
        number,
        in_size: size_of::<Ending>() as u16,
        out_size: 0,
        body: Ending {
            id,
            no_private_data: [0; 260],
        },
    };
    let bytes = (&raw const command).cast();
    // SAFETY: The length is that of the command.
    init::unnoticed(|| unsafe { libc::write(file, bytes, size_of_val(&command)) });
}
