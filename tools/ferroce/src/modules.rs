// SPDX-License-Identifier: GPL-2.0

//! The guest's `modprobe`. The machine's own, if it has one, knows only the machine's kernel.

use crate::options::Modprobe;
use crate::stdio;
use anyhow::{bail, Context, Result};
use rustix::io::Errno;
use rustix::system::{delete_module, finit_module};
use std::ffi::CString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

/// Where the guest sees the modules, with the lists that depmod has made of them.
pub const FOLDER: &str = "/run/ferroce/modules";

/// A module's file, and those of all that it needs. Each must be loaded before the one before it.
struct Stack<'a>(Vec<&'a str>);

struct Lists {
    dependencies: String,
    aliases: String,
    built_in: String,
}

pub fn modprobe(options: &Modprobe) -> Result<u8> {
    let lists = Lists::read().context("this works only under `ferroce run`")?;
    let count = if options.all || options.remove {
        options.words.len()
    } else {
        1
    };
    let (names, parameters) = options.words.split_at(count);
    for name in names {
        let name = lists.resolve(name);
        match lists.stack_of(&name) {
            Some(stack) if options.remove => stack.unload()?,
            Some(stack) => stack.load(&parameters.join(" "), options.verbose)?,
            None if options.remove && is_loaded(&name) => unload(&name)?,
            None if !options.remove && (is_loaded(&name) || lists.is_built_in(&name)) => {}
            None if options.quiet => return Ok(1),
            None => {
                stdio::say(format_args!(
                    "the guest's kernel has no module '{name}'; there are: {}",
                    lists.names()
                ));
                return Ok(1);
            }
        }
    }
    Ok(0)
}

/// The kernel makes no difference between `-` and `_` in a module's name.
fn name_of(path: &str) -> String {
    let file = path.rsplit('/').next().unwrap_or(path);
    file.trim_end_matches(".ko").replace('-', "_")
}

fn is_loaded(name: &str) -> bool {
    Path::new("/sys/module")
        .join(name)
        .join("initstate")
        .exists()
}

fn unload(name: &str) -> Result<()> {
    match delete_module(&CString::new(name)?, 0) {
        Ok(()) | Err(Errno::NOENT) => Ok(()),
        Err(Errno::AGAIN) => bail!("the module {name} is in use"),
        Err(error) => Err(error).with_context(|| format!("cannot unload {name}")),
    }
}

impl Lists {
    fn read() -> Result<Self> {
        let read = |name| fs::read_to_string(Path::new(FOLDER).join(name));
        Ok(Self {
            dependencies: read("modules.dep")?,
            aliases: read("modules.alias")?,
            built_in: read("modules.builtin")?,
        })
    }

    /// The name of the module that `word` stands for. A line is `alias WORD MODULE`.
    fn resolve(&self, word: &str) -> String {
        let word = word.replace('-', "_");
        for line in self.aliases.replace('-', "_").lines() {
            if let Some(module) = line.strip_prefix(&format!("alias {word} ")) {
                return module.into();
            }
        }
        word
    }

    /// A line is `FILE: NEEDED...`.
    fn stacks(&self) -> impl Iterator<Item = Stack<'_>> {
        let lines = self.dependencies.lines();
        lines.map(|line| {
            Stack(
                line.split([':', ' '])
                    .filter(|file| !file.is_empty())
                    .collect(),
            )
        })
    }

    fn stack_of(&self, name: &str) -> Option<Stack<'_>> {
        self.stacks().find(|stack| name_of(stack.0[0]) == name)
    }

    fn is_built_in(&self, name: &str) -> bool {
        self.built_in.lines().any(|file| name_of(file) == name)
    }

    fn names(&self) -> String {
        let mut names = Vec::from_iter(self.stacks().map(|stack| name_of(stack.0[0])));
        names.sort();
        names.join(" ")
    }
}

impl Stack<'_> {
    fn load(&self, parameters: &str, is_verbose: bool) -> Result<()> {
        for (place, file) in self.0.iter().enumerate().rev() {
            let name = name_of(file);
            if is_loaded(&name) {
                continue;
            }
            if is_verbose {
                writeln!(io::stdout(), "insmod {file}")?;
            }
            let parameters = CString::new(if place == 0 { parameters } else { "" })?;
            match finit_module(File::open(Path::new(FOLDER).join(file))?, &parameters, 0) {
                Ok(()) | Err(Errno::EXIST) => {}
                Err(error) => bail!("cannot load {name}: {error}; dmesg may say why"),
            }
        }
        Ok(())
    }

    fn unload(&self) -> Result<()> {
        unload(&name_of(self.0[0]))?;
        for file in &self.0[1..] {
            // Another module may need it too.
            let _ = unload(&name_of(file));
        }
        Ok(())
    }
}
