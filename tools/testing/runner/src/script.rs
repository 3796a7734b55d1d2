// SPDX-License-Identifier: GPL-2.0

//! The test scripts, and what their comments say that they need.

use std::fs;
use std::path::Path;

use anyhow::{ensure, Context, Result};

pub const HOST_FOLDER: &str = "tools/testing/host";
pub const GUEST_FOLDER: &str = "tools/testing/selftests/rdma";
const DEFAULT_SECONDS: u32 = 300;

/// A test script. Documentation/testing.rst describes its properties.
#[derive(Clone)]
pub struct Script {
    /// Its path within its folder, without `.sh`.
    pub name: String,
    text: String,
}

impl Script {
    /// Reads `NAME.sh`, if the folder has such a test.
    pub fn find(folder: &Path, name: &str) -> Result<Option<Self>> {
        let path = folder.join(format!("{name}.sh"));
        let is_library = name == "lib" || name.starts_with("lib/");
        if is_library || !path.is_file() {
            return Ok(None);
        }
        let text =
            fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?;
        Ok(Some(Self {
            name: name.to_owned(),
            text,
        }))
    }

    /// Reads the tests at the top of a folder, in the order of their names.
    pub fn find_all(folder: &Path) -> Result<Vec<Self>> {
        let entries =
            fs::read_dir(folder).with_context(|| format!("cannot list {}", folder.display()))?;
        let mut scripts = Vec::new();
        for entry in entries {
            let file = entry?.file_name();
            let file = file.to_string_lossy();
            // Editors keep hidden files beside the one that is open.
            if file.starts_with('.') {
                continue;
            }
            if let Some(name) = file.strip_suffix(".sh") {
                scripts.extend(Self::find(folder, name)?);
            }
        }
        scripts.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(scripts)
    }

    /// The value of the comment line `# KEY: value`.
    fn property(&self, key: &str) -> Option<&str> {
        let start = format!("# {key}:");
        let value = self.text.lines().find_map(|line| line.strip_prefix(&start));
        value.map(str::trim)
    }

    pub fn is_core(&self) -> bool {
        self.property("Core").is_some()
    }

    pub fn is_slow(&self) -> bool {
        self.property("Slow").is_some()
    }

    pub fn is_slow_in_qemu(&self) -> bool {
        self.property("Slow in QEMU").is_some()
    }

    /// Why it cannot run natively, if it cannot.
    pub fn qemu_reason(&self) -> Option<&str> {
        if self.property("Peer").is_some() {
            return Some("two guests need QEMU");
        }
        self.property("QEMU only")
    }

    /// The driver of the second guest, if it needs one.
    pub fn peer(&self) -> Result<Option<&str>> {
        let peer = self.property("Peer");
        ensure!(
            matches!(peer, None | Some("c" | "ferroce")),
            "the peer of {} is neither c nor ferroce",
            self.name
        );
        Ok(peer)
    }

    /// Its time limit on the stock kernel.
    pub fn seconds(&self) -> Result<u32> {
        let Some(value) = self.property("Timeout") else {
            return Ok(DEFAULT_SECONDS);
        };
        value
            .parse()
            .with_context(|| format!("the timeout of {} is not a number of seconds", self.name))
    }
}
