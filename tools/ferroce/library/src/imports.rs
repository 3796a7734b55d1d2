// SPDX-License-Identifier: GPL-2.0

//! Redirects the calls that one loaded library makes to a function of another.
//!
//! Such calls go through a slot of the caller's global offset table, which the dynamic linker has
//! filled with the function's address. The caller's relocations tell which slot that is.

use core::ffi::{c_int, c_void, CStr};
use core::ops::Range;
use core::slice;
use libc::{dl_phdr_info, Elf64_Phdr, Elf64_Sym};

const PAGE_SIZE: usize = 4096;

const DT_NULL: i64 = 0;
const DT_PLTRELSZ: i64 = 2;
const DT_STRTAB: i64 = 5;
const DT_SYMTAB: i64 = 6;
const DT_RELA: i64 = 7;
const DT_RELASZ: i64 = 8;
const DT_JMPREL: i64 = 23;

/// `Elf64_Dyn`.
#[repr(C)]
struct DynamicEntry {
    tag: i64,
    value: usize,
}

/// `Elf64_Rela`, on a little-endian machine.
#[repr(C)]
struct Relocation {
    offset: usize,
    kind: u32,
    symbol: u32,
    addend: i64,
}

/// The slot through which a library calls a function.
pub struct Import {
    slot: *mut *mut c_void,
    is_read_only: bool,
}

/// What [`Import::find`] asks of each loaded library.
struct Search<'a> {
    library: &'a [u8],
    function: &'a CStr,
    found: Option<Import>,
}

impl Import {
    /// Looks in the first loaded library whose file name starts with `library`. That library must
    /// have been loaded with `RTLD_NOW` and must stay loaded, as libibverbs' providers do.
    pub fn find(library: &[u8], function: &CStr) -> Option<Self> {
        let mut search = Search {
            library,
            function,
            found: None,
        };
        // SAFETY: `visit` takes its last argument for a `Search`.
        unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut search).cast()) };
        search.found
    }

    /// The function that the calls go to now.
    pub fn target(&self) -> *mut c_void {
        // SAFETY: The slot is in a library that stays loaded.
        unsafe { self.slot.read() }
    }

    /// # Safety
    ///
    /// `function` can take the place of the present target.
    pub unsafe fn redirect(&self, function: *mut c_void) {
        let page = page_start(self.slot.addr()) as *mut c_void;
        // SAFETY: The page stays readable throughout, and gets back the protection that it had.
        unsafe {
            if libc::mprotect(page, PAGE_SIZE, libc::PROT_READ | libc::PROT_WRITE) != 0 {
                return;
            }
            self.slot.write(function);
            if self.is_read_only {
                libc::mprotect(page, PAGE_SIZE, libc::PROT_READ);
            }
        }
    }
}

/// Returns 1 to end the search, and 0 to go on.
unsafe extern "C" fn visit(info: *mut dl_phdr_info, _size: usize, search: *mut c_void) -> c_int {
    // SAFETY: `Import::find` has passed a `Search`.
    let search = unsafe { &mut *search.cast::<Search>() };
    // SAFETY: The dynamic linker describes a loaded library.
    let library = unsafe { Library::new(&*info) };
    if !library.file_name().starts_with(search.library) {
        return 0;
    }
    search.found = library.import(search.function);
    1
}

fn page_start(address: usize) -> usize {
    address & !(PAGE_SIZE - 1)
}

/// A loaded ELF file. The dynamic linker has used all of its tables, so they can be trusted.
struct Library<'a> {
    path: &'a CStr,
    base: usize,
    segments: &'a [Elf64_Phdr],
}

impl<'a> Library<'a> {
    /// # Safety
    ///
    /// `info` comes from `dl_iterate_phdr()`.
    unsafe fn new(info: &'a dl_phdr_info) -> Self {
        Self {
            // SAFETY: The name is a string, which is empty for the program itself.
            path: unsafe { CStr::from_ptr(info.dlpi_name) },
            base: info.dlpi_addr as usize,
            // SAFETY: There are that many headers.
            segments: unsafe { slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()) },
        }
    }

    fn file_name(&self) -> &[u8] {
        let mut parts = self.path.to_bytes().rsplit(|byte| *byte == b'/');
        parts.next().unwrap_or_default()
    }

    fn import(&self, function: &CStr) -> Option<Import> {
        let symbols = self.table::<Elf64_Sym>(DT_SYMTAB)?;
        let names = self.table::<libc::c_char>(DT_STRTAB)?;
        let calls = self.relocations(DT_JMPREL, DT_PLTRELSZ);
        // A library that was built with -fno-plt has its calls among these.
        let others = self.relocations(DT_RELA, DT_RELASZ);

        for relocation in calls.iter().chain(others) {
            // SAFETY: A relocation has the index of a symbol, and that the offset of its name.
            let name = unsafe {
                let symbol = &*symbols.add(relocation.symbol as usize);
                CStr::from_ptr(names.add(symbol.st_name as usize))
            };
            if name == function {
                let slot = self.base + relocation.offset;
                return Some(Import {
                    slot: slot as *mut *mut c_void,
                    is_read_only: self.protected_pages().contains(&slot),
                });
            }
        }
        None
    }

    /// The pages that the dynamic linker made read-only once it had filled them.
    fn protected_pages(&self) -> Range<usize> {
        let segment = self.segment(libc::PT_GNU_RELRO).unwrap_or_default();
        page_start(segment.start)..page_start(segment.end)
    }

    fn relocations(&self, table_tag: i64, size_tag: i64) -> &[Relocation] {
        let Some(table) = self.table(table_tag) else {
            return &[];
        };
        let bytes = self.dynamic_value(size_tag).unwrap_or(0);
        // SAFETY: The table has that size.
        unsafe { slice::from_raw_parts(table, bytes / size_of::<Relocation>()) }
    }

    fn table<T>(&self, tag: i64) -> Option<*const T> {
        let mut address = self.dynamic_value(tag)?;
        // glibc has added the base to these entries, and musl has not.
        if address < self.base {
            address += self.base;
        }
        Some(address as *const T)
    }

    fn dynamic_value(&self, tag: i64) -> Option<usize> {
        let segment = self.segment(libc::PT_DYNAMIC)?;
        let count = segment.len() / size_of::<DynamicEntry>();
        // SAFETY: The segment is an array of such entries.
        let entries = unsafe { slice::from_raw_parts(segment.start as *const DynamicEntry, count) };
        let mut in_use = entries.iter().take_while(|entry| entry.tag != DT_NULL);
        Some(in_use.find(|entry| entry.tag == tag)?.value)
    }

    /// The addresses of the segment of that kind.
    fn segment(&self, kind: u32) -> Option<Range<usize>> {
        let header = self.segments.iter().find(|header| header.p_type == kind)?;
        let start = self.base + header.p_vaddr as usize;
        Some(start..start + header.p_memsz as usize)
    }
}
