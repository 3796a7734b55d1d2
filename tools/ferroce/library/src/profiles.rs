// SPDX-License-Identifier: GPL-2.0

//! The profile of each open device, as its file in sysfs has it.

use crate::abi::Context;
use crate::records::Records;
use crate::{init, switches};
use alloc::ffi::CString;
use alloc::format;
use rxe_common::profile::Profile;

/// A file of sysfs has at most a page.
const LONGEST_TEXT: usize = 4096;

/// By the address of their context.
static PROFILES: Records<Profile> = Records::new();

/// `context` is being opened.
pub fn learn(context: &Context) {
    if !switches::has_profiles() {
        return;
    }
    let profile = read(context).unwrap_or(Profile::OWN);
    // An earlier context at the same address may have been another device's.
    if *of(context) != profile {
        PROFILES.insert(core::ptr::from_ref(context).addr(), profile);
    }
}

pub fn of(context: *const Context) -> &'static Profile {
    PROFILES.get(context.addr()).unwrap_or(&Profile::OWN)
}

fn read(context: &Context) -> Option<Profile> {
    let device = context.device_name();
    let path = CString::new(format!("/sys/class/infiniband/{device}/profile")).ok()?;
    let mut text = [0u8; LONGEST_TEXT];
    // SAFETY: The path is a string, and the pointer goes with the length of `text`.
    let length = init::unnoticed(|| unsafe {
        let file = libc::open(path.as_ptr(), libc::O_RDONLY | libc::O_CLOEXEC);
        let length = libc::read(file, text.as_mut_ptr().cast(), text.len());
        libc::close(file);
        length
    });
    let text = &text[..usize::try_from(length).ok()?];
    Profile::parse(core::str::from_utf8(text).ok()?).ok()
}
