// SPDX-License-Identifier: GPL-2.0

//! A device's file `strict`, which switches its checks and counts what they find.

use crate::event::MistakeCount;
use crate::hosts::{namespace, Nic};
use anyhow::Result;
use std::fs::File;
use std::io::{self, Seek, Write};

/// It stays open, since the program may rename the device or move it to another host.
pub struct StrictSwitch {
    file: File,
}

impl StrictSwitch {
    pub fn turn_on(nic: &Nic, setting: &str) -> Result<Self> {
        namespace::in_new_thread(|| {
            namespace::enter(&nic.host.name)?;
            let path = format!("/sys/class/infiniband/{}/strict", nic.device("rxe"));
            let mut file = File::options().read(true).write(true).open(path)?;
            file.write_all(setting.as_bytes())?;
            Ok(Self { file })
        })
    }

    /// Those of the checks that have found something. It fails if the device has been deleted.
    pub fn counts(mut self) -> io::Result<Vec<MistakeCount>> {
        self.file.rewind()?;
        let lines = io::read_to_string(self.file)?;
        let counts = lines.lines().filter_map(parse_count);
        Ok(counts.filter(|total| total.count > 0).collect())
    }
}

/// Reads `CHECK COUNT`. A check that is off has a word after its count, and gives `None`.
fn parse_count(line: &str) -> Option<MistakeCount> {
    let (check, count) = line.split_once(' ')?;
    Some(MistakeCount {
        check: check.into(),
        count: count.parse().ok()?,
    })
}
