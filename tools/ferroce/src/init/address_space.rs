// SPDX-License-Identifier: GPL-2.0

//! What a process has mapped, by which its addresses become places in files.

use super::task::Task;
use anyhow::{Context, Result};
use std::collections::VecDeque;
use std::fs::{self, File, Metadata};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex, PoisonError};

/// How many files are kept open. A test may delete its program as soon as that has ended.
const MOST_HELD: usize = 128;

/// The files that stacks have lately led to, oldest first.
static HELD: Mutex<VecDeque<(Module, Arc<File>)>> = Mutex::new(VecDeque::new());

/// One version of a program or a library.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Module {
    pub path: String,
    inode: u64,
    modified_nanos: i128,
}

/// A place in a program's code, whatever address it was loaded at.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Location {
    /// `None` for code that no file holds.
    pub module: Option<Module>,
    /// The offset in the file, or else the address.
    pub offset: u64,
}

/// A line of `/proc/PID/maps`.
pub struct Mapping {
    pub addresses: Range<u64>,
    pub is_readable: bool,
    pub is_writable: bool,
    pub is_shared: bool,
    /// The offset in the file of the first address.
    pub offset: u64,
    /// `None` for memory that is no file's.
    pub path: Option<String>,
}

pub struct AddressSpace {
    task: Task,
    /// In the order of their addresses.
    mappings: Vec<Mapping>,
}

impl Module {
    fn new(path: &str, metadata: &Metadata) -> Self {
        Self {
            path: path.into(),
            inode: metadata.ino(),
            modified_nanos: i128::from(metadata.mtime()) * 1_000_000_000
                + i128::from(metadata.mtime_nsec()),
        }
    }

    /// `None` if the file has since been changed or deleted.
    pub fn open(&self) -> Option<File> {
        let file = match self.held() {
            // It is opened anew, so that two threads do not share one position in it.
            Some(held) => File::open(format!("/proc/self/fd/{}", held.as_raw_fd())).ok()?,
            None => File::open(&self.path).ok()?,
        };
        let is_same = Self::new(&self.path, &file.metadata().ok()?) == *self;
        is_same.then_some(file)
    }

    fn held(&self) -> Option<Arc<File>> {
        let held = HELD.lock().unwrap_or_else(PoisonError::into_inner);
        let (_, file) = held.iter().find(|(module, _)| module == self)?;
        Some(file.clone())
    }

    fn hold(&self, file: File) {
        let mut held = HELD.lock().unwrap_or_else(PoisonError::into_inner);
        if held.len() == MOST_HELD {
            held.pop_front();
        }
        held.push_back((self.clone(), Arc::new(file)));
    }
}

impl AddressSpace {
    pub fn of(task: &Task) -> Result<Self> {
        let mut mappings = Vec::new();
        for line in task.read("maps")?.lines() {
            mappings.push(parse_mapping(line).with_context(|| format!("it maps '{line}'"))?);
        }
        Ok(Self {
            task: task.clone(),
            mappings,
        })
    }

    pub fn mapping_at(&self, address: u64) -> Option<&Mapping> {
        let index = self
            .mappings
            .partition_point(|mapping| mapping.addresses.end <= address);
        self.mappings
            .get(index)
            .filter(|mapping| mapping.addresses.contains(&address))
    }

    /// The file that `mapping` maps.
    pub fn module_of(&self, mapping: &Mapping) -> Option<Module> {
        let Range { start, end } = mapping.addresses;
        // This link leads to the file even if that is deleted, or is in another mount namespace.
        let link = self.task.file(&format!("map_files/{start:x}-{end:x}"));
        let module = Module::new(mapping.path.as_ref()?, &fs::metadata(&link).ok()?);
        if module.held().is_none() {
            module.hold(File::open(link).ok()?);
        }
        Some(module)
    }

    pub fn locate(&self, addresses: &[u64]) -> Vec<Location> {
        let mut locations = Vec::new();
        // Most frames are in the same mapping as the one before.
        let mut last: Option<(&Mapping, Option<Module>)> = None;
        for &address in addresses {
            last.take_if(|(mapping, _)| !mapping.addresses.contains(&address));
            if last.is_none() {
                last = self
                    .mapping_at(address)
                    .map(|mapping| (mapping, self.module_of(mapping)));
            }
            locations.push(match &last {
                Some((mapping, Some(module))) => Location {
                    module: Some(module.clone()),
                    offset: address - mapping.addresses.start + mapping.offset,
                },
                _ => Location {
                    module: None,
                    offset: address,
                },
            });
        }
        locations
    }
}

/// Reads `START-END PERMISSIONS OFFSET DEVICE INODE PATH`.
fn parse_mapping(line: &str) -> Option<Mapping> {
    let hexadecimal = |digits| u64::from_str_radix(digits, 16).ok();
    let mut fields = line.splitn(6, ' ');
    let (start, end) = fields.next()?.split_once('-')?;
    let permissions = fields.next()?;
    let offset = hexadecimal(fields.next()?)?;
    let name = fields.nth(2).unwrap_or_default().trim_start();
    Some(Mapping {
        addresses: hexadecimal(start)?..hexadecimal(end)?,
        is_readable: permissions.contains('r'),
        is_writable: permissions.contains('w'),
        is_shared: permissions.contains('s'),
        offset,
        path: name.starts_with('/').then(|| name.into()),
    })
}
