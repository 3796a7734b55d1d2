// SPDX-License-Identifier: GPL-2.0

//! What the run asks of the library.

use alloc::ffi::CString;
use core::ptr;
use core::sync::atomic::{AtomicPtr, Ordering};
use ferroce_protocol::{Switches, SWITCHES};
use rxe_common::injection::Verb;
use rxe_common::strict::Setting;

/// It stays null with the C driver, which has neither strict mode nor rules.
static MAPPING: AtomicPtr<Switches> = AtomicPtr::new(ptr::null_mut());

pub fn map() {
    let path = CString::new(SWITCHES).expect("it has no NUL");
    // SAFETY: The path is a string, and the new mapping covers nothing that exists.
    let mapping = unsafe {
        let file = libc::open(path.as_ptr(), libc::O_RDONLY | libc::O_CLOEXEC);
        if file < 0 {
            return;
        }
        let size = size_of::<Switches>();
        let mapping = libc::mmap(
            ptr::null_mut(),
            size,
            libc::PROT_READ,
            libc::MAP_SHARED,
            file,
            0,
        );
        libc::close(file);
        mapping
    };
    if mapping != libc::MAP_FAILED {
        MAPPING.store(mapping.cast(), Ordering::Release);
    }
}

fn switches() -> Option<&'static Switches> {
    // SAFETY: The mapping is never removed, and its fields are atomic.
    unsafe { MAPPING.load(Ordering::Acquire).as_ref() }
}

/// It is the same for the whole run.
pub fn setting() -> Setting {
    match switches() {
        Some(switches) => Setting(switches.setting.load(Ordering::Relaxed)),
        None => Setting::OFF,
    }
}

pub fn is_strict() -> bool {
    setting().is_on()
}

pub fn lists_calls() -> bool {
    switches().is_some_and(|switches| switches.lists_calls.load(Ordering::Relaxed))
}

pub fn has_profiles() -> bool {
    switches().is_some_and(|switches| switches.has_profiles.load(Ordering::Relaxed))
}

pub fn has_rule(verb: Verb) -> bool {
    switches().is_some_and(|switches| switches.has_rule[verb as usize].load(Ordering::Relaxed))
}
