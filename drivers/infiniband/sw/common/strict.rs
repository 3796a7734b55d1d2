// SPDX-License-Identifier: GPL-2.0

//! The checks of strict mode by name, and the text that switches them.

macro_rules! checks {
    ($($(#[$doc:meta])* $variant:ident = $name:literal,)*) => {
        /// A mistake to report, or a liberty to take. `check as usize` is its place in [`Self::ALL`].
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Check {
            $(#[doc = concat!("`", $name, "`.")] $(#[$doc])* $variant,)*
        }

        impl Check {
            /// Every check.
            pub const ALL: &'static [Self] = &[$(Self::$variant,)*];

            /// What users call it.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }
    };
}

// The liberties come last, and `Delay` is the first of them.
checks! {
    SendQueueOverflow = "send-queue-overflow",
    CqOverflow = "cq-overflow",
    BufferChanged = "buffer-changed",
    KeySwapped = "key-swapped",
    TooManyReads = "too-many-reads",
    MissingFence = "missing-fence",
    RegionDeregistered = "region-deregistered",
    AhDestroyed = "ah-destroyed",
    DatagramTooLong = "datagram-too-long",
    NoGrhRoom = "no-grh-room",
    ReceiveTooShort = "receive-too-short",
    NoReceive = "no-receive",
    PathMtu = "path-mtu",
    MtuMismatch = "mtu-mismatch",
    RoceV1 = "roce-v1",
    /// A liberty: a request begins some time after it is posted.
    Delay = "delay",
    /// A liberty: queues, scatter lists and inline data are no larger than was asked.
    ExactSizes = "exact-sizes",
    /// A liberty: WRITEs land out of order where the region allows it.
    RelaxedOrdering = "relaxed-ordering",
    /// A liberty: `SQ_DRAINED` comes only if it was asked for.
    DrainEvent = "drain-event",
    /// A liberty: a completion holds only what the verbs promise.
    BareCompletions = "bare-completions",
    /// A liberty of the guest's library: a QP's completions are destroyed with it.
    PurgedCompletions = "purged-completions",
}

impl Check {
    /// The check called `name`, in any case.
    pub fn from_name(name: &str) -> Option<Self> {
        let is_named = |check: &Self| check.name().eq_ignore_ascii_case(name);
        Self::ALL.iter().copied().find(is_named)
    }

    /// Whether it is a liberty, and so reports nothing.
    pub const fn is_liberty(self) -> bool {
        self as u32 >= Self::Delay as u32
    }

    /// Its bit in a set of checks, such as a [`Setting`].
    pub const fn bit(self) -> u32 {
        1u32.wrapping_shl(self as u32)
    }
}

/// Whether strict mode is on, and with which checks.
///
/// Each check has a bit. The spare bits stay set while strict mode is on, so that it differs from
/// [`Self::OFF`] even with every check off.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Setting(pub u32);

impl Setting {
    /// Strict mode is off.
    pub const OFF: Self = Self(0);
    /// Strict mode is on, with every check.
    pub const ON: Self = Self(u32::MAX);

    /// Reads `off`, or `on` and a `-NAME` for each check that is to be off.
    ///
    /// The error is the word that is wrong.
    pub fn parse(text: &str) -> Result<Self, &str> {
        let is_separator = |c: char| c == ',' || c.is_ascii_whitespace();
        let mut words = text.split(is_separator).filter(|word| !word.is_empty());
        let first = words.next().unwrap_or_default();
        if first.eq_ignore_ascii_case("off") {
            return match words.next() {
                Some(extra) => Err(extra),
                None => Ok(Self::OFF),
            };
        }
        if !first.eq_ignore_ascii_case("on") {
            return Err(first);
        }
        let mut setting = Self::ON;
        for word in words {
            let name = word.strip_prefix('-').ok_or(word)?;
            let check = Check::from_name(name).ok_or(word)?;
            setting.0 &= !check.bit();
        }
        Ok(setting)
    }

    /// Whether strict mode is on, even if every check is off.
    pub const fn is_on(self) -> bool {
        self.0 != 0
    }

    /// Whether strict mode and `check` are both on.
    pub const fn has(self, check: Check) -> bool {
        self.0 & check.bit() != 0
    }
}
