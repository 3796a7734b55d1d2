// SPDX-License-Identifier: GPL-2.0

//! Chooses the tests, and groups those that can share a guest.

use std::collections::BTreeMap;

use anyhow::{ensure, Result};

use crate::options::{Options, NATIVE};
use crate::script::{Script, GUEST_FOLDER, HOST_FOLDER};

/// Only the debug kernel can run these. They come last, to see what the others have leaked.
const CHECKING_TESTS: [&str; 2] = ["checking/allocation", "checking/leaks"];

/// A test that the runner needs no guest for.
pub enum MachineTest {
    Cargo,
    /// A script in `tools/testing/host`.
    Script {
        name: String,
    },
    /// A guest test that the chosen kernel cannot run.
    Skipped {
        name: String,
        reason: String,
    },
}

impl MachineTest {
    pub fn name(&self) -> &str {
        match self {
            Self::Cargo => "cargo",
            Self::Script { name } | Self::Skipped { name, .. } => name,
        }
    }
}

pub struct GuestTest {
    pub name: String,
    /// Its time limit.
    pub seconds: u32,
}

/// What tests must agree on to share a boot.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct GuestKind {
    /// QEMU sorts after the native guest, so that it starts when that one has ended.
    pub needs_qemu: bool,
    pub kernel: String,
    /// The driver of the second guest.
    pub peer: Option<String>,
}

/// The tests, in the order of their results.
#[derive(Default)]
pub struct Plan {
    pub on_machine: Vec<MachineTest>,
    pub in_guests: BTreeMap<GuestKind, Vec<GuestTest>>,
}

impl Plan {
    pub fn new(options: &Options) -> Result<Self> {
        let mut plan = Self::default();
        if options.names.is_empty() {
            plan.add_every_test(options)?;
        }
        for name in &options.names {
            plan.add_named(options, name.strip_suffix(".sh").unwrap_or(name))?;
        }
        Ok(plan)
    }

    fn add_every_test(&mut self, options: &Options) -> Result<()> {
        // These choose their own driver and kernel, so another choice would only repeat them.
        if options.driver == "ferroce" && options.kernel == "stock" && !options.other_series {
            self.on_machine.push(MachineTest::Cargo);
            for script in Script::find_all(&options.checkout.join(HOST_FOLDER))? {
                if options.all || !script.is_slow() {
                    let name = script.name;
                    self.on_machine.push(MachineTest::Script { name });
                }
            }
        }
        for script in Script::find_all(&options.checkout.join(GUEST_FOLDER))? {
            for kernel in kernels_for(options, &script) {
                let is_slow = script.is_slow() || (kernel != NATIVE && script.is_slow_in_qemu());
                if options.all || !is_slow {
                    self.add_to_guest(options, &script, kernel)?;
                }
            }
        }
        if options.kernel == "debug" {
            for name in CHECKING_TESTS {
                self.add_named(options, name)?;
            }
        }
        Ok(())
    }

    fn add_named(&mut self, options: &Options, name: &str) -> Result<()> {
        let guest_folder = options.checkout.join(GUEST_FOLDER);
        if name == "cargo" {
            self.on_machine.push(MachineTest::Cargo);
            return Ok(());
        }
        if name == "core" {
            for script in Script::find_all(&guest_folder)? {
                if script.is_core() {
                    self.add_to_guest(options, &script, &options.kernel)?;
                }
            }
            return Ok(());
        }

        let on_machine = Script::find(&options.checkout.join(HOST_FOLDER), name)?;
        let native_name = name.strip_prefix("native:");
        let in_guest = Script::find(&guest_folder, native_name.unwrap_or(name))?;
        ensure!(
            on_machine.is_some() || in_guest.is_some(),
            "there is no test '{name}'"
        );
        if let Some(Script { name, .. }) = on_machine {
            self.on_machine.push(MachineTest::Script { name });
        }
        if let Some(script) = in_guest {
            let kernel = match native_name {
                Some(_) => NATIVE,
                None => &options.kernel,
            };
            self.add_to_guest(options, &script, kernel)?;
        }
        Ok(())
    }

    fn add_to_guest(&mut self, options: &Options, script: &Script, kernel: &str) -> Result<()> {
        let name = script.name.clone();
        let kind = GuestKind {
            needs_qemu: kernel != NATIVE,
            kernel: kernel.to_owned(),
            peer: script.peer()?.map(str::to_owned),
        };
        match script.qemu_reason() {
            Some(reason) if !kind.needs_qemu => {
                let reason = reason.to_owned();
                self.on_machine.push(MachineTest::Skipped { name, reason });
            }
            _ => {
                let seconds = script.seconds()? * options.slowdown;
                let tests = self.in_guests.entry(kind).or_default();
                tests.push(GuestTest { name, seconds });
            }
        }
        Ok(())
    }
}

/// The kernels on which a guest test runs when the user has named no tests.
fn kernels_for<'a>(options: &'a Options, script: &Script) -> Vec<&'a str> {
    if !options.both_guests || script.qemu_reason().is_some() {
        vec![&options.kernel]
    } else if options.all {
        vec![NATIVE, &options.kernel]
    } else if script.is_core() {
        vec![&options.kernel]
    } else {
        vec![NATIVE]
    }
}
