// SPDX-License-Identifier: GPL-2.0

//! A packet socket, which sees the frames that arrive in one network namespace.

use crate::hosts::{bridge_of, LO, ROCE_PORT};
use anyhow::Result;
use nix::errno::Errno;
use nix::libc::{self, sock_filter, sock_fprog, tpacket_stats};
use nix::libc::{BPF_ABS, BPF_B, BPF_H, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W};
use nix::net::if_::if_nametoindex;
use nix::sys::socket::{self, sockopt, ControlMessageOwned, LinkAddr, MsgFlags};
use nix::sys::socket::{AddressFamily, SockFlag, SockProtocol, SockType};
use nix::sys::time::TimeSpec;
use nix::{getsockopt_impl, setsockopt_impl, sockopt_impl};
use std::collections::VecDeque;
use std::io::IoSliceMut;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::time::Duration;

/// More than any MTU.
pub const SNAP_LENGTH: usize = 1 << 17;
/// How many frames are taken from the socket before they are written.
const READ_AHEAD: usize = 64;

// Where a filter finds things. The driver sends no IP options or extension headers.
const NETDEV_INDEX: u32 = (libc::SKF_AD_OFF + libc::SKF_AD_IFINDEX) as u32;
const ETHERTYPE: u32 = 12;
const IP_HEADER: u32 = 14;
const IPV4_PROTOCOL: u32 = IP_HEADER + 9;
const IPV4_DESTINATION_PORT: u32 = IP_HEADER + 20 + 2;
const IPV6_NEXT_HEADER: u32 = IP_HEADER + 6;
const IPV6_DESTINATION_PORT: u32 = IP_HEADER + 40 + 2;

sockopt_impl!(
    IgnoreOutgoing,
    SetOnly,
    libc::SOL_PACKET,
    libc::PACKET_IGNORE_OUTGOING,
    bool
);
sockopt_impl!(
    AttachFilter,
    SetOnly,
    libc::SOL_SOCKET,
    libc::SO_ATTACH_FILTER,
    sock_fprog
);
sockopt_impl!(
    Statistics,
    GetOnly,
    libc::SOL_PACKET,
    libc::PACKET_STATISTICS,
    tpacket_stats
);

pub struct Frame {
    pub time: Duration,
    pub bytes: Vec<u8>,
}

pub struct Tap {
    socket: OwnedFd,
    /// Those that have been read ahead, oldest first.
    pub frames: VecDeque<Frame>,
}

impl Tap {
    /// Takes all that enters by a port. A bridge itself gets a second copy of a broadcast.
    pub fn on_switch(rails: u8, buffer_bytes: usize) -> Result<Self> {
        let mut filter = vec![load(BPF_W, NETDEV_INDEX)];
        for rail in 0..rails {
            filter.extend([skip_unless(if_nametoindex(&*bridge_of(rail))?, 1), keep(0)]);
        }
        filter.push(keep(SNAP_LENGTH));
        Self::open(&mut filter, buffer_bytes)
    }

    /// Takes the RoCE packets of a host to itself. The switch sees all its others.
    pub fn on_lo(buffer_bytes: usize) -> Result<Self> {
        let lo = if_nametoindex(LO)?;
        let udp = libc::IPPROTO_UDP as u32;
        let mut filter = keep_if_all(&[
            Test::new(BPF_W, NETDEV_INDEX, lo),
            Test::new(BPF_H, ETHERTYPE, libc::ETH_P_IP as u32),
            Test::new(BPF_B, IPV4_PROTOCOL, udp),
            Test::new(BPF_H, IPV4_DESTINATION_PORT, ROCE_PORT.into()),
        ]);
        filter.extend(keep_if_all(&[
            Test::new(BPF_W, NETDEV_INDEX, lo),
            Test::new(BPF_H, ETHERTYPE, libc::ETH_P_IPV6 as u32),
            Test::new(BPF_B, IPV6_NEXT_HEADER, udp),
            Test::new(BPF_H, IPV6_DESTINATION_PORT, ROCE_PORT.into()),
        ]));
        filter.push(keep(0));
        Self::open(&mut filter, buffer_bytes)
    }

    fn open(filter: &mut [sock_filter], buffer_bytes: usize) -> Result<Self> {
        let socket = socket::socket(
            AddressFamily::Packet,
            SockType::Raw,
            SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK,
            SockProtocol::EthAll,
        )?;
        let program = sock_fprog {
            len: filter.len() as u16,
            filter: filter.as_mut_ptr(),
        };
        socket::setsockopt(&socket, AttachFilter, &program)?;
        socket::setsockopt(&socket, IgnoreOutgoing, &true)?;
        socket::setsockopt(&socket, sockopt::RcvBufForce, &buffer_bytes)?;
        socket::setsockopt(&socket, sockopt::ReceiveTimestampns, &true)?;
        // Whatever came before these options were set is not wanted.
        while socket::recv(socket.as_raw_fd(), &mut [], MsgFlags::empty()).is_ok() {}
        Ok(Self {
            socket,
            frames: VecDeque::new(),
        })
    }

    pub fn read_ahead(&mut self, buffer: &mut [u8]) -> Result<()> {
        while self.frames.len() < READ_AHEAD {
            match self.receive(buffer) {
                Ok(frame) => self.frames.push_back(frame),
                Err(Errno::EAGAIN) => break,
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    fn receive(&self, buffer: &mut [u8]) -> nix::Result<Frame> {
        let mut control = nix::cmsg_space!(TimeSpec);
        let mut parts = [IoSliceMut::new(buffer)];
        let message = socket::recvmsg::<LinkAddr>(
            self.socket.as_raw_fd(),
            &mut parts,
            Some(&mut control),
            MsgFlags::empty(),
        )?;
        let time = match message.cmsgs()?.next() {
            Some(ControlMessageOwned::ScmTimestampns(time)) => time.into(),
            _ => Duration::ZERO,
        };
        let length = message.bytes;
        Ok(Frame {
            time,
            bytes: buffer[..length].to_vec(),
        })
    }

    /// How many frames have found the socket's buffer full.
    pub fn missed(&self) -> Result<u32> {
        Ok(socket::getsockopt(&self.socket, Statistics)?.tp_drops)
    }
}

impl AsFd for Tap {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

/// Whether a field of a frame has a value.
struct Test {
    width: u32,
    offset: u32,
    value: u32,
}

impl Test {
    fn new(width: u32, offset: u32, value: u32) -> Self {
        Self {
            width,
            offset,
            value,
        }
    }
}

/// Classic BPF that keeps a frame that passes all tests, and goes on with any other.
fn keep_if_all(tests: &[Test]) -> Vec<sock_filter> {
    let mut code = Vec::new();
    let length = 2 * tests.len() + 1;
    for test in tests {
        code.push(load(test.width, test.offset));
        let rest = length - code.len() - 1;
        code.push(skip_unless(test.value, rest as u8));
    }
    code.push(keep(SNAP_LENGTH));
    code
}

fn load(width: u32, offset: u32) -> sock_filter {
    instruction(BPF_LD | width | BPF_ABS, offset)
}

/// Skips so many instructions, unless what was loaded is `value`.
fn skip_unless(value: u32, instructions: u8) -> sock_filter {
    sock_filter {
        jf: instructions,
        ..instruction(BPF_JMP | BPF_JEQ, value)
    }
}

/// Ends the filter, and keeps so much of the frame.
fn keep(bytes: usize) -> sock_filter {
    instruction(BPF_RET, bytes as u32)
}

fn instruction(code: u32, operand: u32) -> sock_filter {
    sock_filter {
        code: code as u16,
        jt: 0,
        jf: 0,
        k: operand,
    }
}
