// SPDX-License-Identifier: GPL-2.0

//! The liberty `relaxed-ordering`: WRITEs land out of order where their region allows it.
//!
//! The start of one WRITE is kept back while the rest of it, and later WRITEs to such regions, go
//! ahead. It lands before anything could show that it has arrived: an ACK, a completion, or another
//! kind of request.

use super::super::checks::Buffer;
use super::super::scene::Scene;
use super::delays::{late_bytes, Delays};
use crate::link::Batch;
use kernel::prelude::*;
use rdma::span::{Source, Target};
use roce::wire::Operation::{self, WriteFirst, WriteLast, WriteMiddle, WriteOnly};
use roce::{Nanos, Range};
use rxe_common::strict::Check;

/// Where bytes that are kept back belong, and when they land at the latest.
#[derive(Clone, Copy)]
struct Kept {
    range: Range,
    until: Nanos,
}

#[derive(Default)]
pub(crate) struct LateWrite {
    /// The packet at hand begins or ends a WRITE, and has no immediate data.
    may_keep: bool,
    kept: Option<Kept>,
    bytes: KVec<u8>,
    delays: Delays,
}

fn buffer(range: Range) -> Buffer {
    Buffer {
        key: range.rkey.0,
        address: range.address,
        len: range.len,
    }
}

impl LateWrite {
    /// A request packet with `operation` is about to reach the transport.
    pub(crate) fn receiving(&mut self, scene: &mut Scene<'_>, operation: Operation) {
        self.may_keep = matches!(operation, WriteFirst | WriteLast | WriteOnly);
        if !self.may_keep && operation != WriteMiddle {
            self.land(scene);
        }
    }

    /// `payload` is about to be written to `range`. Returns how much of its start is kept back.
    pub(crate) fn placing(
        &mut self,
        scene: &mut Scene<'_>,
        range: Range,
        payload: &Batch<'_>,
    ) -> u32 {
        let is_relaxed = scene.has(Check::RelaxedOrdering) && scene.memory.is_relaxed(range);
        if let Some(kept) = self.kept {
            if !is_relaxed || buffer(kept.range).overlaps(&buffer(range)) {
                self.land(scene);
            }
            return 0;
        }
        if is_relaxed && self.may_keep {
            self.kept = self.keep_start(scene.now, range, payload);
        }
        self.kept.map_or(0, |kept| kept.range.len)
    }

    /// Copies the start of `payload`, unless no delay is due or memory is short.
    fn keep_start(&mut self, now: Nanos, range: Range, payload: &Batch<'_>) -> Option<Kept> {
        let until = self.delays.next(now)?;
        let len = late_bytes(range.address, range.len);
        self.bytes
            .resize(len as usize, 0, GFP_ATOMIC | __GFP_NOWARN)
            .ok()?;
        payload.copy_to(0, Target::from(&mut self.bytes[..])).ok()?;
        let range = range.part(0, len);
        Some(Kept { range, until })
    }

    /// Writes the bytes that are kept back, if there are any.
    pub(crate) fn land(&mut self, scene: &mut Scene<'_>) {
        let Some(kept) = self.kept.take() else {
            return;
        };
        // The write was checked when it came, so it fails only if the region has gone since.
        let _ = scene.memory.write(kept.range, true, |offset, mut target| {
            target.copy_from(Source::from(&self.bytes[..]).slice(offset, usize::MAX));
            Ok(())
        });
    }

    /// The transport is about to advance. Returns until when it must not, as it would acknowledge.
    pub(crate) fn pause(&mut self, scene: &mut Scene<'_>) -> Option<Nanos> {
        self.may_keep = false;
        let until = self.kept?.until;
        if until > scene.now {
            return Some(until);
        }
        self.land(scene);
        None
    }
}
