// SPDX-License-Identifier: GPL-2.0

//! The call frame information of the loaded libraries, where the dynamic linker has mapped it.

use alloc::string::String;
use core::ffi::{c_int, c_void};
use core::ops::Range;
use core::slice;
use framehop::x86_64::UnwinderX86_64;
use framehop::{ExplicitModuleSectionInfo, Module, Unwinder};
use libc::{dl_phdr_info, Elf64_Phdr};

/// How every linker encodes the address of `.eh_frame`: as 32 bits, relative to where they are.
const DW_EH_PE_PCREL_SDATA4: u8 = 0x1b;
const ENCODING_OFFSET: usize = 1;
const EH_FRAME_POINTER_OFFSET: usize = 4;

#[derive(Default)]
pub struct Libraries {
    pub unwinder: UnwinderX86_64<&'static [u8]>,
    /// The addresses of this library.
    pub own_code: Range<u64>,
    /// How many libraries had been loaded and unloaded when the unwinder was made.
    changes: u64,
}

impl Libraries {
    /// Takes account of `dlopen()` and `dlclose()`. Returns whether there has been any.
    pub fn update(&mut self) -> bool {
        let mut changes = 0u64;
        // SAFETY: `count_changes` takes its last argument for a `u64`.
        unsafe { libc::dl_iterate_phdr(Some(count_changes), (&raw mut changes).cast()) };
        if changes == self.changes {
            return false;
        }
        *self = Self {
            changes,
            ..Self::default()
        };
        // SAFETY: `add` takes its last argument for `Libraries`.
        unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut *self).cast()) };
        true
    }
}

/// Returns 1, since the first library tells as much as any other.
unsafe extern "C" fn count_changes(info: *mut dl_phdr_info, _: usize, count: *mut c_void) -> c_int {
    // SAFETY: The dynamic linker describes a library, and `update` has passed a `u64`.
    unsafe { *count.cast::<u64>() = (*info).dlpi_adds + (*info).dlpi_subs };
    1
}

/// Returns 0, to go on to the next library.
unsafe extern "C" fn add(info: *mut dl_phdr_info, _: usize, libraries: *mut c_void) -> c_int {
    // SAFETY: `update` has passed `Libraries`.
    let libraries = unsafe { &mut *libraries.cast::<Libraries>() };
    // SAFETY: The dynamic linker describes a loaded library.
    if let Some(module) = unsafe { describe(&*info) } {
        let addresses = module.avma_range();
        if addresses.contains(&(add as *const () as u64)) {
            libraries.own_code = addresses;
        }
        libraries.unwinder.add_module(module);
    }
    0
}

/// The result refers to the library's memory. That is read only for a frame of the library, which
/// therefore is still loaded.
///
/// # Safety
///
/// `info` comes from `dl_iterate_phdr()`.
unsafe fn describe(info: &dl_phdr_info) -> Option<Module<&'static [u8]>> {
    // SAFETY: There are that many headers.
    let headers = unsafe { slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()) };
    let addresses_of = |header: &Elf64_Phdr| {
        let start = info.dlpi_addr + header.p_vaddr;
        start..start + header.p_memsz
    };
    let segments = |kind| {
        let of_kind = headers.iter().filter(move |header| header.p_type == kind);
        of_kind.map(addresses_of)
    };
    // SAFETY: It is called only for parts of the library's segments.
    let bytes = |range: &Range<u64>| unsafe {
        slice::from_raw_parts(range.start as *const u8, (range.end - range.start) as usize)
    };

    let index = segments(libc::PT_GNU_EH_FRAME).next()?;
    let frames_start = eh_frame_address(bytes(&index))?;
    // Nothing says where `.eh_frame` ends, but it cannot be after its segment.
    let frames_end = segments(libc::PT_LOAD)
        .find(|loaded| loaded.contains(&frames_start))?
        .end;
    let frames = frames_start..frames_end;
    let start = segments(libc::PT_LOAD).next()?.start;
    let end = segments(libc::PT_LOAD).next_back()?.end;
    let sections = ExplicitModuleSectionInfo {
        base_svma: start,
        eh_frame: Some(bytes(&frames)),
        eh_frame_svma: Some(frames),
        eh_frame_hdr: Some(bytes(&index)),
        eh_frame_hdr_svma: Some(index),
        ..ExplicitModuleSectionInfo::default()
    };
    Some(Module::new(String::new(), start..end, start, sections))
}

/// Where `.eh_frame` starts, by the section `.eh_frame_hdr`.
fn eh_frame_address(header: &[u8]) -> Option<u64> {
    if *header.get(ENCODING_OFFSET)? != DW_EH_PE_PCREL_SDATA4 {
        return None;
    }
    let pointer = header.get(EH_FRAME_POINTER_OFFSET..)?.first_chunk()?;
    let distance = i32::from_ne_bytes(*pointer);
    (pointer.as_ptr() as u64).checked_add_signed(distance.into())
}
