// SPDX-License-Identifier: GPL-2.0

//! Finds the site of the program's current call: a number that stands for its whole stack.
//!
//! Init gives out the numbers, and knows the stack of each. It is asked once for each stack, so a
//! call from a known site costs only the unwinding.

mod libraries;

use crate::init;
use crate::lock::Lock;
use alloc::boxed::Box;
use core::arch::asm;
use core::ffi::c_void;
use ferroce_protocol::{Message, MOST_FRAMES};
use framehop::x86_64::{CacheX86_64, UnwindRegsX86_64};
use framehop::Unwinder;
use libraries::Libraries;

const PAGE_SIZE: u64 = 4096;
const KNOWN_STACKS: usize = 1024;
const KNOWN_PAGES: usize = 256;
/// Threads are spread over this many tracers, so that they seldom wait for each other.
const TRACER_BITS: u32 = 4;

static TRACERS: [Lock<Option<Box<Tracer>>>; 1 << TRACER_BITS] =
    [const { Lock::new(None) }; 1 << TRACER_BITS];

#[derive(Clone, Copy, Default)]
struct KnownStack {
    hash: u64,
    site: u32,
}

/// All that is needed to unwind. Its size is fixed, apart from a record for each loaded library.
struct Tracer {
    libraries: Libraries,
    rules: CacheX86_64,
    /// By their hashes. A stack that loses its place is sent to init again, and keeps its site.
    stacks: Box<[KnownStack]>,
    pages: ReadablePages,
}

/// Pages that a stack has led to, and that could be read. Unwinding through code without call frame
/// information can lead anywhere.
struct ReadablePages(Box<[u64]>);

impl ReadablePages {
    fn read(&mut self, address: u64) -> Result<u64, ()> {
        let page = address / PAGE_SIZE;
        let known = &mut self.0[page as usize % KNOWN_PAGES];
        if page == 0 || address % 8 != 0 || (*known != page && !is_readable(address)) {
            return Err(());
        }
        *known = page;
        // SAFETY: The word is aligned, and in a page that could be read.
        Ok(unsafe { (address as *const u64).read_volatile() })
    }
}

fn is_readable(address: u64) -> bool {
    // The kernel fails the copy where a read would crash. The sanitizers do not see `syscall()`.
    init::unnoticed(|| {
        let mut copy = 0u8;
        let local = libc::iovec {
            iov_base: (&raw mut copy).cast(),
            iov_len: 1,
        };
        let remote = libc::iovec {
            iov_base: address as *mut c_void,
            iov_len: 1,
        };
        // SAFETY: The kernel writes one byte, to `copy`.
        unsafe {
            libc::syscall(
                libc::SYS_process_vm_readv,
                libc::getpid(),
                &local,
                1usize,
                &remote,
                1usize,
                0usize,
            ) == 1
        }
    })
}

impl Tracer {
    fn new() -> Box<Self> {
        Box::new(Self {
            libraries: Libraries::default(),
            rules: CacheX86_64::new(),
            stacks: alloc::vec![KnownStack::default(); KNOWN_STACKS].into(),
            pages: ReadablePages(alloc::vec![0; KNOWN_PAGES].into()),
        })
    }

    fn site(&mut self, pc: u64, registers: UnwindRegsX86_64) -> u32 {
        if self.libraries.update() {
            // An address may now mean other code.
            self.stacks.fill(KnownStack::default());
        }
        let mut addresses = [0; MOST_FRAMES];
        let depth = self.unwind(pc, registers, &mut addresses);
        let addresses = &addresses[..depth];

        let mut hash = 0;
        for address in addresses {
            hash = mix(hash ^ address);
        }
        let known = &mut self.stacks[hash as usize % KNOWN_STACKS];
        if known.hash != hash {
            let site = init::tell(&Message::Stack(addresses.into()));
            *known = KnownStack { hash, site };
        }
        known.site
    }

    /// Fills `addresses` with the return addresses outside this library, and returns their number.
    fn unwind(&mut self, pc: u64, registers: UnwindRegsX86_64, addresses: &mut [u64]) -> usize {
        let mut read_stack = |address| self.pages.read(address);
        let unwinder = &self.libraries.unwinder;
        let mut frames = unwinder.iter_frames(pc, registers, &mut self.rules, &mut read_stack);
        let mut depth = 0;
        while depth < addresses.len() {
            let Ok(Some(frame)) = frames.next() else {
                break;
            };
            if !self.libraries.own_code.contains(&frame.address()) {
                addresses[depth] = frame.address();
                depth += 1;
            }
        }
        depth
    }
}

/// Spreads the bits of `value`, as in Fibonacci hashing.
fn mix(value: u64) -> u64 {
    value.wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(32)
}

/// The site of the program's call, as a mark.
#[inline(never)]
pub fn site() -> u32 {
    let pc: u64;
    let sp: u64;
    let bp: u64;
    // SAFETY: It only reads registers.
    unsafe {
        asm!(
            "mov rdx, rbp",
            "mov rcx, rsp",
            "lea rax, [rip]",
            out("rax") pc,
            out("rcx") sp,
            out("rdx") bp,
            options(nomem, nostack, preserves_flags),
        );
    }
    // SAFETY: It has no precondition.
    let thread = unsafe { libc::pthread_self() };
    let mut tracer = TRACERS[mix(thread) as usize % TRACERS.len()].lock();
    let tracer = tracer.get_or_insert_with(Tracer::new);
    tracer.site(pc, UnwindRegsX86_64::new(pc, sp, bp))
}

/// # Safety
///
/// No other thread exists.
pub unsafe fn reset_locks() {
    for tracer in &TRACERS {
        // SAFETY: The caller vouches for it.
        unsafe { tracer.reset(None) };
    }
}
