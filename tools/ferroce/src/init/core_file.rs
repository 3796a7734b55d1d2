// SPDX-License-Identifier: GPL-2.0

//! Writes the file `core` as the kernel would, had [`super::deaths`] not taken its place.

use super::task::Task;
use std::fs::{self, File};
use std::io::{self, BufReader, Read};
use std::os::unix::fs::{fchown, FileExt, MetadataExt, OpenOptionsExt};

const PAGE_BYTES: u64 = 4096;
const BUFFER_BYTES: usize = 1 << 20;

pub struct CoreFile {
    file: File,
    /// How many more bytes the process's limit allows. Holes do not count.
    room: u64,
}

/// `None` if the thread's limit asks for no file, or its current folder takes none.
pub fn create(thread: &Task) -> Option<CoreFile> {
    let limit = thread.core_limit().ok()?;
    if limit < PAGE_BYTES {
        return None;
    }
    let path = thread.file("cwd/core");
    // There is usually no older one.
    let _ = fs::remove_file(&path);
    let mut options = File::options();
    options.write(true).create_new(true).mode(0o600);
    let file = options.open(path).ok()?;
    let owner = fs::metadata(thread.file("")).ok()?;
    // On the machine's file systems it is the caller's in any case.
    let _ = fchown(&file, Some(owner.uid()), Some(owner.gid()));
    Some(CoreFile { file, room: limit })
}

impl CoreFile {
    /// Pages of zeros become holes, since programs map far more than they touch.
    pub fn fill(mut self, dump: impl Read) -> io::Result<()> {
        let mut dump = BufReader::with_capacity(BUFFER_BYTES, dump);
        let mut page = Vec::new();
        let mut offset = 0;
        loop {
            page.clear();
            let length = dump.by_ref().take(PAGE_BYTES).read_to_end(&mut page)? as u64;
            if length == 0 || length > self.room {
                return self.file.set_len(offset);
            }
            if page != [0; PAGE_BYTES as usize] {
                self.file.write_all_at(&page, offset)?;
                self.room -= length;
            }
            offset += length;
        }
    }
}
