// SPDX-License-Identifier: GPL-2.0

//! A core dump, as the kernel offers it on its socket.

use super::unwind::Registers;
use anyhow::Result;
use std::io::{Cursor, Read, Write};
use std::os::unix::net::UnixStream;

// <linux/coredump.h>
const COREDUMP_KERNEL: u64 = 1 << 0;
const COREDUMP_REJECT: u64 = 1 << 2;
const COREDUMP_WAIT: u64 = 1 << 3;
const COREDUMP_ACK_SIZE_VER0: u32 = 16;

// Where a core file of x86-64 has the registers of the thread that crashed.
/// The `p_offset` of the first program header, which is that of the notes.
const NOTES_OFFSET_AT: usize = 72;
/// The first note's header and name, and `struct elf_prstatus` up to `pr_reg`.
const REGISTERS_IN_NOTES: usize = 20 + 112;
const RBP_INDEX: usize = 4;
const RIP_INDEX: usize = 16;
const RSP_INDEX: usize = 19;

/// The process stays whole for as long as this exists.
pub struct Dump {
    kernel: UnixStream,
    /// As much of the dump as has been read.
    start: Vec<u8>,
}

impl Dump {
    pub fn accept(mut kernel: UnixStream) -> Result<Self> {
        skip_request(&mut kernel)?;
        answer(&mut kernel, COREDUMP_KERNEL | COREDUMP_WAIT)?;
        Ok(Self {
            kernel,
            start: Vec::new(),
        })
    }

    /// Lets the process end without a dump.
    pub fn reject(mut kernel: UnixStream) -> Result<()> {
        skip_request(&mut kernel)?;
        answer(&mut kernel, COREDUMP_REJECT)
    }

    /// Those of the thread that has crashed.
    pub fn registers(&mut self) -> Option<Registers> {
        let start = self.word_at(NOTES_OFFSET_AT)? as usize + REGISTERS_IN_NOTES;
        let mut register = |index| self.word_at(start + index * size_of::<u64>());
        Some(Registers {
            rbp: register(RBP_INDEX)?,
            rip: register(RIP_INDEX)?,
            rsp: register(RSP_INDEX)?,
        })
    }

    /// All of the dump, from its first byte on.
    pub fn into_reader(self) -> impl Read {
        Cursor::new(self.start).chain(self.kernel)
    }

    /// Reads on until the word at `offset` has come.
    fn word_at(&mut self, offset: usize) -> Option<u64> {
        let missing = (offset + size_of::<u64>()).saturating_sub(self.start.len());
        let mut next_bytes = (&self.kernel).take(missing as u64);
        next_bytes.read_to_end(&mut self.start).ok()?;
        Some(u64::from_ne_bytes(
            *self.start.get(offset..)?.first_chunk()?,
        ))
    }
}

/// Reads `struct coredump_req`, which starts with its size.
fn skip_request(kernel: &mut UnixStream) -> Result<()> {
    let mut size = [0; size_of::<u32>()];
    kernel.read_exact(&mut size)?;
    let rest = (u32::from_ne_bytes(size) as usize).saturating_sub(size.len());
    Ok(kernel.read_exact(&mut vec![0; rest])?)
}

/// Sends `struct coredump_ack`, and reads the mark with which the kernel confirms it.
fn answer(kernel: &mut UnixStream, mask: u64) -> Result<()> {
    let spare = 0u32;
    let mut ack = Vec::new();
    ack.extend(COREDUMP_ACK_SIZE_VER0.to_ne_bytes());
    ack.extend(spare.to_ne_bytes());
    ack.extend(mask.to_ne_bytes());
    kernel.write_all(&ack)?;
    Ok(kernel.read_exact(&mut [0; size_of::<u32>()])?)
}
