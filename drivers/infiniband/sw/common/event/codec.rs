// SPDX-License-Identifier: GPL-2.0

//! Events as bytes: each field in turn, numbers in little-endian order.

use super::{EarlierRead, Event, Explanation, Kind, Mistake, Peer, Process, Qp, Queue, Request};
use super::{Text, Transport};
use crate::marks::Site;
use crate::strict::Check;
use core::mem::take;
use core::net::Ipv6Addr;

impl<'a> Event<'a> {
    /// Writes the event to the start of `room`, and returns those bytes unless they do not fit.
    pub fn encode<'r>(&self, room: &'r mut [u8]) -> Option<&'r [u8]> {
        let mut rest = Room(room);
        self.write(&mut rest)?;
        let unused = rest.0.len();
        room.get(..room.len().checked_sub(unused)?)
    }

    /// Reads what [`Self::encode`] has written.
    pub fn decode(mut bytes: &'a [u8]) -> Option<Self> {
        let event = Self::read(&mut bytes)?;
        bytes.is_empty().then_some(event)
    }
}

/// A part of an event. Both functions move their slice past the bytes that they have used.
trait Field<'a>: Sized {
    fn write(&self, room: &mut Room<'_>) -> Option<()>;
    fn read(bytes: &mut &'a [u8]) -> Option<Self>;
}

/// The bytes that are yet to be written.
struct Room<'r>(&'r mut [u8]);

fn write_bytes(bytes: &[u8], room: &mut Room<'_>) -> Option<()> {
    let (start, rest) = take(&mut room.0).split_at_mut_checked(bytes.len())?;
    start.copy_from_slice(bytes);
    room.0 = rest;
    Some(())
}

fn read_bytes<'a>(len: usize, bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (start, rest) = bytes.split_at_checked(len)?;
    *bytes = rest;
    Some(start)
}

macro_rules! numbers {
    ($($type:ty),*) => {$(
        impl Field<'_> for $type {
            fn write(&self, room: &mut Room<'_>) -> Option<()> {
                write_bytes(&self.to_le_bytes(), room)
            }

            fn read(bytes: &mut &[u8]) -> Option<Self> {
                let own = read_bytes(size_of::<Self>(), bytes)?;
                Some(Self::from_le_bytes(own.try_into().ok()?))
            }
        }
    )*};
}

numbers!(u8, u16, u32, i32, u64);

impl Field<'_> for bool {
    fn write(&self, room: &mut Room<'_>) -> Option<()> {
        u8::from(*self).write(room)
    }

    fn read(bytes: &mut &[u8]) -> Option<Self> {
        Some(u8::read(bytes)? != 0)
    }
}

impl Field<'_> for Ipv6Addr {
    fn write(&self, room: &mut Room<'_>) -> Option<()> {
        write_bytes(&self.octets(), room)
    }

    fn read(bytes: &mut &[u8]) -> Option<Self> {
        let octets: [u8; 16] = read_bytes(size_of::<Self>(), bytes)?.try_into().ok()?;
        Some(octets.into())
    }
}

impl Field<'_> for Check {
    fn write(&self, room: &mut Room<'_>) -> Option<()> {
        (*self as u8).write(room)
    }

    fn read(bytes: &mut &[u8]) -> Option<Self> {
        Self::ALL.get(usize::from(u8::read(bytes)?)).copied()
    }
}

impl Field<'_> for Site {
    fn write(&self, room: &mut Room<'_>) -> Option<()> {
        self.0.get().write(room)
    }

    fn read(bytes: &mut &[u8]) -> Option<Self> {
        Self::from_mark(u32::read(bytes)?)
    }
}

impl<'a> Field<'a> for Text<'a> {
    fn write(&self, room: &mut Room<'_>) -> Option<()> {
        u16::try_from(self.0.len()).ok()?.write(room)?;
        write_bytes(self.0, room)
    }

    fn read(bytes: &mut &'a [u8]) -> Option<Self> {
        let len = u16::read(bytes)?;
        read_bytes(len.into(), bytes).map(Self)
    }
}

impl<'a, T: Field<'a>> Field<'a> for Option<T> {
    fn write(&self, room: &mut Room<'_>) -> Option<()> {
        self.is_some().write(room)?;
        match self {
            Some(value) => value.write(room),
            None => Some(()),
        }
    }

    fn read(bytes: &mut &'a [u8]) -> Option<Self> {
        if bool::read(bytes)? {
            T::read(bytes).map(Some)
        } else {
            Some(None)
        }
    }
}

/// Makes a struct a [`Field`]. It does not compile unless all of the struct's fields are named.
macro_rules! record {
    ($type:ty { $($field:ident),* }) => {
        impl<'a> Field<'a> for $type {
            fn write(&self, room: &mut Room<'_>) -> Option<()> {
                $(self.$field.write(room)?;)*
                Some(())
            }

            fn read(bytes: &mut &'a [u8]) -> Option<Self> {
                Some(Self { $($field: Field::read(bytes)?),* })
            }
        }
    };
}

/// Does the same for an enum, which begins with a byte that says which variant follows.
macro_rules! choice {
    ($type:ty { $($tag:literal => $variant:ident $({ $($field:ident),* })?,)* }) => {
        impl<'a> Field<'a> for $type {
            fn write(&self, room: &mut Room<'_>) -> Option<()> {
                match self {
                    $(Self::$variant $({ $($field),* })? => {
                        u8::write(&$tag, room)?;
                        $($($field.write(room)?;)*)?
                    })*
                }
                Some(())
            }

            fn read(bytes: &mut &'a [u8]) -> Option<Self> {
                match u8::read(bytes)? {
                    $($tag => Some(Self::$variant $({ $($field: Field::read(bytes)?),* })?),)*
                    _ => None,
                }
            }
        }
    };
}

record!(Event<'a> { device, process, qp, request, modified_at, kind });
record!(Explanation<'a> { code, text });
record!(Process<'a> { pid, name });
record!(Qp { transport, number });
record!(Peer { gid, qpn });
record!(Request {
    id,
    queue,
    slot,
    thread,
    site
});
record!(EarlierRead { id, address, site });

choice!(Transport {
    0 => Rc,
    1 => Uc,
    2 => Ud,
    3 => Gsi,
});

choice!(Queue {
    0 => Send,
    1 => Receive,
});

choice!(Kind<'a> {
    0 => Mistake { mistake, count },
    1 => MoreMistakes { check, site, count },
    2 => QpFailed { peer, cause },
    3 => CompletionLost { cause },
    4 => VerbRefused { verb, arguments, errno, cause },
    5 => NoDrainEvent,
    6 => Injected { rule },
    7 => DatagramDropped,
});

choice!(Mistake {
    0 => SendQueueOverflow { depth, can_poll },
    1 => CqOverflow { size },
    2 => BufferChanged { address, len },
    3 => RkeyAsLkey { key },
    4 => LkeyAsRkey { key },
    5 => PeerUsedLkey { key },
    6 => TooManyReads { in_flight, limit },
    7 => PeerSentTooManyReads { limit },
    8 => NoInitiatorDepth,
    9 => MissingFence { read },
    10 => RegionDeregistered { lkey },
    11 => AhDestroyed { number },
    12 => DatagramTooLong { len, mtu },
    13 => NoGrhRoom { len, room },
    14 => PathMtu { path, port },
    15 => MtuMismatch { ours, theirs },
    16 => BufferChangedBeforePoll { address, len },
    17 => ReceiveTooShort { len, room },
    18 => NoReceive,
    19 => RoceV1 { sgid_index },
});
