// SPDX-License-Identifier: GPL-2.0

//! Unwinds the stack of a thread that stands still, from outside its process.

use super::address_space::{AddressSpace, Location};
use super::symbols::{self, Elf};
use super::task::Task;
use anyhow::Result;
use framehop::x86_64::{CacheX86_64, UnwindRegsX86_64, UnwinderX86_64};
use framehop::{ExplicitModuleSectionInfo, FrameAddress, Module, Unwinder as _};
use object::{Object, ObjectSection, ReadCache};
use std::collections::HashSet;
use std::fs::File;
use std::os::unix::fs::FileExt;

const MOST_FRAMES: usize = 64;

/// The registers of x86-64 that unwinding needs.
#[derive(Clone, Copy)]
pub struct Registers {
    pub rip: u64,
    pub rsp: u64,
    pub rbp: u64,
}

/// It serves all threads of one process.
pub struct Unwinder {
    space: AddressSpace,
    memory: File,
    modules: UnwinderX86_64<Vec<u8>>,
    rules: CacheX86_64,
    /// The first addresses of the mappings whose files have been read, or could not be.
    seen: HashSet<u64>,
}

impl Unwinder {
    /// `thread` is any living thread of the process.
    pub fn new(thread: &Task) -> Result<Self> {
        Ok(Self {
            space: AddressSpace::of(thread)?,
            memory: File::open(thread.file("mem"))?,
            modules: UnwinderX86_64::new(),
            rules: CacheX86_64::new(),
            seen: HashSet::new(),
        })
    }

    pub fn locate(&self, addresses: &[u64]) -> Vec<Location> {
        self.space.locate(addresses)
    }

    /// An address within each call, innermost first.
    pub fn unwind(&mut self, registers: Registers) -> Vec<u64> {
        let Registers { rip, rsp, rbp } = registers;
        let mut registers = UnwindRegsX86_64::new(rip, rsp, rbp);
        let mut frame = FrameAddress::from_instruction_pointer(rip);
        let mut addresses = Vec::new();
        while addresses.len() < MOST_FRAMES {
            addresses.push(frame.address_for_lookup());
            match self.caller_of(frame, &mut registers) {
                Some(caller) => frame = caller,
                None => break,
            }
        }
        addresses
    }

    fn caller_of(
        &mut self,
        frame: FrameAddress,
        registers: &mut UnwindRegsX86_64,
    ) -> Option<FrameAddress> {
        let address = frame.address_for_lookup();
        if let Some(module) = self.new_module_at(address) {
            self.modules.add_module(module);
        }
        let mut read_stack = |address| {
            let mut word = [0; size_of::<u64>()];
            self.memory
                .read_exact_at(&mut word, address)
                .map_err(drop)?;
            Ok(u64::from_ne_bytes(word))
        };
        if !frame.is_return_address() && self.space.mapping_at(address).is_none() {
            // A call through a bad pointer has only pushed its return address.
            let caller = read_stack(registers.sp()).ok()?;
            registers.set_sp(registers.sp() + size_of::<u64>() as u64);
            return FrameAddress::from_return_address(caller);
        }
        let caller = self
            .modules
            .unwind_frame(frame, registers, &mut self.rules, &mut read_stack);
        FrameAddress::from_return_address(caller.ok()??)
    }

    /// The call frame information of the code at `address`, unless that has been asked for before.
    fn new_module_at(&mut self, address: u64) -> Option<Module<Vec<u8>>> {
        let mapping = self.space.mapping_at(address)?;
        if !self.seen.insert(mapping.addresses.start) {
            return None;
        }
        let file = self.space.module_of(mapping)?.open()?;
        let cache = ReadCache::new(&file);
        let elf = Elf::parse(&cache).ok()?;
        let offset = address - mapping.addresses.start + mapping.offset;
        let linked_address = symbols::address_of(&symbols::segments(&elf), offset)?;

        let contents = |name| Some(elf.section_by_name(name)?.data().ok()?.to_vec());
        let addresses = |name| {
            let section = elf.section_by_name(name)?;
            Some(section.address()..section.address().checked_add(section.size())?)
        };
        let start = mapping.addresses.start;
        let sections = ExplicitModuleSectionInfo {
            base_svma: linked_address.checked_sub(address - start)?,
            text_svma: addresses(".text"),
            eh_frame: contents(".eh_frame"),
            eh_frame_svma: addresses(".eh_frame"),
            eh_frame_hdr: contents(".eh_frame_hdr"),
            eh_frame_hdr_svma: addresses(".eh_frame_hdr"),
            ..ExplicitModuleSectionInfo::default()
        };
        Some(Module::new(
            String::new(),
            mapping.addresses.clone(),
            start,
            sections,
        ))
    }
}
