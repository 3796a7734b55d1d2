// SPDX-License-Identifier: GPL-2.0

//! Packet sequence numbers.

use crate::MAX_WINDOW;
use core::fmt;

const MASK: u32 = 0xff_ffff;

/// A 24-bit packet sequence number. PSNs wrap, so they have distances but no order.
///
/// # Examples
///
/// ```
/// use roce::Psn;
///
/// let last = Psn::new(0xff_ffff);
/// let wrapped = last.plus(3);
/// assert_eq!(wrapped.get(), 2);
///
/// // Distances and comparisons hold across the wrap.
/// assert_eq!(wrapped.since(last), 3);
/// assert!(last.is_before(wrapped));
/// assert_eq!(last.latest(wrapped), wrapped);
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Psn(u32);

impl Psn {
    /// Takes the low 24 bits of `value`.
    #[inline]
    pub const fn new(value: u32) -> Self {
        Self(value & MASK)
    }

    /// The number itself.
    #[inline]
    pub const fn get(self) -> u32 {
        self.0
    }

    /// The PSN `packets` later.
    #[inline]
    pub const fn plus(self, packets: u32) -> Self {
        Self::new(self.0.wrapping_add(packets))
    }

    /// The PSN `packets` earlier.
    #[inline]
    pub(crate) const fn minus(self, packets: u32) -> Self {
        Self::new(self.0.wrapping_sub(packets))
    }

    /// The PSN after this one.
    #[inline]
    pub const fn next(self) -> Self {
        self.plus(1)
    }

    /// The PSN before this one.
    #[inline]
    pub const fn previous(self) -> Self {
        self.minus(1)
    }

    /// How many steps lead forward from `earlier` to this PSN.
    #[inline]
    pub const fn since(self, earlier: Self) -> u32 {
        self.0.wrapping_sub(earlier.0) & MASK
    }

    /// Whether this PSN lies in the half of the number space that ends just before `other`.
    #[inline]
    pub const fn is_before(self, other: Self) -> bool {
        self.since(other) > MASK / 2
    }

    /// Whichever of two nearby PSNs comes first.
    #[inline]
    pub const fn earliest(self, other: Self) -> Self {
        if self.is_before(other) {
            self
        } else {
            other
        }
    }

    /// Whichever of two nearby PSNs comes last.
    #[inline]
    pub const fn latest(self, other: Self) -> Self {
        if self.is_before(other) {
            other
        } else {
            self
        }
    }
}

impl fmt::Display for Psn {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:#08x}", self.0)
    }
}

/// A set of PSNs that all lie within [`MAX_WINDOW`] of one another.
///
/// It is a bitmap with a bit for each PSN modulo [`MAX_WINDOW`], so it cannot tell a member from a
/// PSN that is a multiple of that away.
#[derive(Debug, Default)]
pub(crate) struct PsnSet {
    words: [u64; MAX_WINDOW as usize / 64],
    len: u32,
}

/// Which word of a [`PsnSet`] has the bit for `psn`.
#[inline]
fn word_index(psn: Psn) -> usize {
    (psn.0 % MAX_WINDOW / 64) as usize
}

/// The bit for `psn` within its word of a [`PsnSet`].
#[inline]
fn bit(psn: Psn) -> u64 {
    1 << (psn.0 % 64)
}

impl PsnSet {
    #[inline]
    pub(crate) fn len(&self) -> u32 {
        self.len
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline]
    pub(crate) fn contains(&self, psn: Psn) -> bool {
        let word = self.words.get(word_index(psn));
        word.is_some_and(|word| word & bit(psn) != 0)
    }

    #[inline]
    pub(crate) fn insert(&mut self, psn: Psn) {
        let Some(word) = self.words.get_mut(word_index(psn)) else {
            return;
        };
        if *word & bit(psn) == 0 {
            *word |= bit(psn);
            self.len = self.len.wrapping_add(1);
        }
    }

    /// Removes `psn`, and returns whether it was a member.
    #[inline]
    pub(crate) fn remove(&mut self, psn: Psn) -> bool {
        let Some(word) = self.words.get_mut(word_index(psn)) else {
            return false;
        };
        if *word & bit(psn) == 0 {
            return false;
        }
        *word &= !bit(psn);
        self.len = self.len.wrapping_sub(1);
        true
    }

    /// How many PSNs there are from `start` to the last member, both included, or 0 if it is empty.
    ///
    /// No member may be before `start`.
    pub(crate) fn extent_from(&self, start: Psn) -> u32 {
        let last = (0..MAX_WINDOW).rfind(|&step| self.contains(start.plus(step)));
        last.map_or(0, |step| step.wrapping_add(1))
    }

    /// How many PSNs in a row from `start` on are not members, counting to `limit` at most.
    pub(crate) fn absent_from(&self, start: Psn, limit: u32) -> u32 {
        (0..limit.min(MAX_WINDOW))
            .find(|&step| self.contains(start.plus(step)))
            .unwrap_or(limit)
    }
}
