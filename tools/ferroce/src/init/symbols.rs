// SPDX-License-Identifier: GPL-2.0

//! Finds the functions and source lines of places in code.

use super::address_space::{Location, Module};
use crate::event::{Frame, Role, Stack};
use addr2line::Loader;
use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectSegment, ObjectSymbol, ReadCache, SymbolKind};
use std::cell::RefCell;
use std::collections::HashMap;
use std::fs::File;
use std::ops::Range;
use std::os::fd::AsRawFd;

/// Where distributions' packages of debug information put their files.
const BY_BUILD_ID: &str = "/usr/lib/debug/.build-id";
/// A thread keeps what it has read of this many modules.
const MOST_MODULES: usize = 64;

thread_local! {
    static MODULES: RefCell<HashMap<Module, Option<Symbols>>> = RefCell::default();
}

pub type Elf<'a> = ElfFile64<'a, Endianness, &'a ReadCache<&'a File>>;

/// A part of a file that is loaded.
pub struct Segment {
    offsets: Range<u64>,
    address: u64,
}

struct Function {
    addresses: Range<u64>,
    name: String,
}

/// What one module tells of its code.
struct Symbols {
    segments: Vec<Segment>,
    /// In the order of their addresses.
    functions: Vec<Function>,
    debug_information: Option<Loader>,
}

/// Gives `None` for no locations.
pub fn stack(role: Role, locations: &[Location]) -> Option<Stack> {
    let frames = Vec::from_iter(locations.iter().flat_map(frames_at));
    (!frames.is_empty()).then_some(Stack { role, frames })
}

/// One frame, and one more for each call that is inlined there.
fn frames_at(location: &Location) -> Vec<Frame> {
    let bare = Frame {
        offset: location.offset,
        ..Frame::default()
    };
    let Some(module) = &location.module else {
        return vec![bare];
    };
    let bare = Frame {
        module: module.path.clone(),
        ..bare
    };
    MODULES.with_borrow_mut(|modules| {
        if modules.len() >= MOST_MODULES && !modules.contains_key(module) {
            modules.clear();
        }
        match modules
            .entry(module.clone())
            .or_insert_with(|| Symbols::read(module))
        {
            Some(symbols) => symbols.frames(bare),
            None => vec![bare],
        }
    })
}

pub fn segments(elf: &Elf<'_>) -> Vec<Segment> {
    let mut segments = Vec::new();
    for segment in elf.segments() {
        let (offset, size) = segment.file_range();
        segments.push(Segment {
            offsets: offset..offset.saturating_add(size),
            address: segment.address(),
        });
    }
    segments
}

/// The address that the linker gave to the byte at `offset` in the file.
pub fn address_of(segments: &[Segment], offset: u64) -> Option<u64> {
    let segment = segments
        .iter()
        .find(|segment| segment.offsets.contains(&offset))?;
    Some(segment.address.wrapping_add(offset - segment.offsets.start))
}

impl Symbols {
    fn read(module: &Module) -> Option<Self> {
        let file = module.open()?;
        let cache = ReadCache::new(&file);
        let elf = Elf::parse(&cache).ok()?;
        let path = match elf.section_by_name(".debug_info") {
            Some(_) => Some(format!("/proc/self/fd/{}", file.as_raw_fd())),
            None => separate_debug_file(&elf),
        };
        Some(Self {
            segments: segments(&elf),
            functions: functions(&elf),
            debug_information: path.and_then(|path| Loader::new(path).ok()),
        })
    }

    /// Fills in a frame that has only its module and its offset in the file.
    fn frames(&self, bare: Frame) -> Vec<Frame> {
        let address = address_of(&self.segments, bare.offset).unwrap_or(bare.offset);
        let outermost = Frame {
            function: self.function_at(address),
            offset: address,
            ..bare
        };
        let mut frames = Vec::new();
        let found = self
            .debug_information
            .as_ref()
            .and_then(|loader| loader.find_frames(address).ok());
        if let Some(mut found) = found {
            while let Ok(Some(frame)) = found.next() {
                let name = frame
                    .function
                    .as_ref()
                    .and_then(|name| name.demangle().ok());
                frames.push(Frame {
                    function: name
                        .map(String::from)
                        .or_else(|| outermost.function.clone()),
                    file: frame
                        .location
                        .as_ref()
                        .and_then(|place| place.file)
                        .map(String::from),
                    line: frame.location.and_then(|place| place.line),
                    ..outermost.clone()
                });
            }
        }
        if frames.is_empty() {
            frames.push(outermost);
        }
        frames
    }

    /// The symbol that covers `address`. The nearest one before it may be another function's.
    fn function_at(&self, address: u64) -> Option<String> {
        let after = self
            .functions
            .partition_point(|function| function.addresses.start <= address);
        let function = self.functions[..after].last()?;
        let name = addr2line::demangle_auto(function.name.as_str().into(), None);
        function.addresses.contains(&address).then(|| name.into())
    }
}

fn functions(elf: &Elf<'_>) -> Vec<Function> {
    let mut functions = Vec::new();
    for symbol in elf.symbols().chain(elf.dynamic_symbols()) {
        if let (SymbolKind::Text, 1.., Ok(name)) = (symbol.kind(), symbol.size(), symbol.name()) {
            functions.push(Function {
                addresses: symbol.address()..symbol.address().saturating_add(symbol.size()),
                name: name.into(),
            });
        }
    }
    // Of several names for one function, the shortest is the one that programs use.
    functions.sort_by_key(|function| (function.addresses.start, function.name.len()));
    functions.dedup_by_key(|function| function.addresses.start);
    functions
}

fn separate_debug_file(elf: &Elf<'_>) -> Option<String> {
    let (first, rest) = elf.build_id().ok()??.split_first()?;
    let mut path = format!("{BY_BUILD_ID}/{first:02x}/");
    for byte in rest {
        path += &format!("{byte:02x}");
    }
    Some(path + ".debug")
}
