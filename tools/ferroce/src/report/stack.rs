// SPDX-License-Identifier: GPL-2.0

//! Stacks in words: the program's own frames, in columns.

use super::text::NEXT_LINE;
use crate::event::{Frame, Role, Stack};
use std::path::Path;

/// The libraries through which a program calls verbs.
const RDMA_CORE: [&str; 3] = ["libibverbs.so", "librxe-rdmav", "librdmacm.so"];
/// The headers that hold rdma-core's inline functions.
const RDMA_CORE_HEADERS: [&str; 2] = ["infiniband/verbs.h", "rdma/rdma_verbs.h"];
const OUR_LIBRARY: &str = "libferroce.so";
/// A longer name does not push the other lines' places further right.
const WIDEST_COLUMN: usize = 40;

/// Further lines of a paragraph, which show `stacks`.
pub fn lines(stacks: &[Stack]) -> String {
    let mut label_width = 0;
    let mut function_width = 0;
    for stack in stacks {
        label_width = label_width.max(label(stack.role).len());
        for frame in own_frames(stack) {
            function_width = function_width.max(function(frame).len().min(WIDEST_COLUMN));
        }
    }
    let mut text = String::new();
    for stack in stacks {
        let mut label = label(stack.role);
        for frame in own_frames(stack) {
            let function = function(frame);
            let place = place(frame);
            text +=
                &format!("{NEXT_LINE}{label:label_width$}  {function:function_width$}  {place}");
            label = "";
        }
    }
    text
}

/// The frames that tell the program's author something. They end at its `main` or its thread's
/// function. Those of a call start at its own line, and others where it has called the C library.
pub fn own_frames(stack: &Stack) -> Vec<&Frame> {
    let mut frames = &stack.frames[..];
    if let Some(main) = frames.iter().position(is_main) {
        frames = &frames[..=main];
    }
    if let Some(runtime) = frames.iter().position(is_runtime) {
        frames = &frames[..runtime.max(1)];
    }
    if let Some(last) = frames.iter().rposition(|frame| !is_c_library(frame)) {
        frames = &frames[..=last];
    }
    let first = if matches!(stack.role, Role::Crashed | Role::Waiting) {
        let caller = frames.iter().position(|frame| !is_c_library(frame));
        caller.map(|caller| caller.saturating_sub(1))
    } else {
        frames.iter().position(|frame| !is_rdma_core(frame))
    };
    let mut frames = Vec::from_iter(&frames[first.unwrap_or(0)..]);
    frames.retain(|frame| frame.module_name() != OUR_LIBRARY);
    frames
}

fn is_main(frame: &Frame) -> bool {
    let function = function(frame);
    function == "main" || function.ends_with("::main")
}

/// Whether it is the function through which C calls `main`, or Rust a thread's function.
fn is_runtime(frame: &Frame) -> bool {
    let function = function(frame);
    function.contains("__libc_start_") || function.contains("__rust_begin_short_backtrace")
}

fn is_c_library(frame: &Frame) -> bool {
    let module = frame.module_name();
    module.starts_with("libc.so") || module.starts_with("libpthread")
}

fn is_rdma_core(frame: &Frame) -> bool {
    let module = frame.module_name();
    let file = frame.file.as_deref().unwrap_or_default();
    RDMA_CORE.iter().any(|library| module.starts_with(library))
        || RDMA_CORE_HEADERS.iter().any(|header| file.ends_with(header))
        // Without optimization, each program has its own copy of an inline function.
        || (frame.file.is_none() && function(frame).trim_start_matches('_').starts_with("ibv_"))
}

fn label(role: Role) -> &'static str {
    match role {
        Role::Posted => "posted at",
        Role::ReadPosted => "READ posted at",
        Role::Deregistered => "deregistered at",
        Role::Destroyed => "destroyed at",
        Role::Modified => "QP modified at",
        Role::Called => "called at",
        Role::Crashed => "crashed at",
        Role::Waiting => "stopped at",
    }
}

fn function(frame: &Frame) -> &str {
    frame.function.as_deref().unwrap_or("?")
}

/// The file and the line, or else the module and the offset. A file within the current folder is
/// named from there.
fn place(frame: &Frame) -> String {
    let (Some(file), Some(line)) = (&frame.file, frame.line) else {
        return match frame.module_name() {
            "" => format!("{:#x}", frame.offset),
            module => format!("{module}+{:#x}", frame.offset),
        };
    };
    let folder = std::env::current_dir().unwrap_or_default();
    let file = Path::new(file);
    format!(
        "{}:{line}",
        file.strip_prefix(folder).unwrap_or(file).display()
    )
}
