// SPDX-License-Identifier: GPL-2.0

//! The program's standard streams: pipes, and a terminal where the caller has one.

use crate::channel::{FromGuest, Sender, Stream, StreamWriter, PIPE_BYTES};
use crate::job::{self, Stderr, Stdin, Window};
use anyhow::Result;
use rustix::pipe::{pipe_with, PipeFlags};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, LocalModes, OptionalActions, OutputModes, Winsize};
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{mpsc, Arc};
use std::thread::{self, JoinHandle};

const END_OF_FILE: u8 = 4;

pub struct ProgramEnds {
    pub stdin: OwnedFd,
    pub stdout: OwnedFd,
    pub stderr: OwnedFd,
    pub terminal: Option<OwnedFd>,
}

/// Our ends.
pub struct Streams {
    controls: Arc<Controls>,
    outputs: Vec<JoinHandle<()>>,
    to_command: Sender<FromGuest>,
}

pub struct Controls {
    input: mpsc::Sender<Vec<u8>>,
    terminal: Option<OwnedFd>,
    /// Indexed by [`Stream`].
    closed: [AtomicBool; 3],
}

impl Streams {
    pub fn open(
        caller: job::Streams,
        to_command: &Sender<FromGuest>,
    ) -> Result<(Self, ProgramEnds)> {
        let has_terminal = caller.stdin == Stdin::Terminal
            || caller.stdout_is_terminal
            || caller.stderr == Stderr::Terminal;
        let mut terminal = None;
        if has_terminal {
            terminal = Some(Terminal::open(caller)?);
        }

        let (input, chunks) = mpsc::channel();
        let mut controls = Controls {
            input,
            terminal: None,
            closed: Default::default(),
        };
        if let Some(terminal) = &terminal {
            controls.terminal = Some(terminal.master.try_clone()?);
            controls.resize(caller.window);
        }
        let mut streams = Self {
            controls: Arc::new(controls),
            outputs: Vec::new(),
            to_command: to_command.clone(),
        };

        let (stdin, our_end) = match &terminal {
            Some(terminal) if caller.stdin == Stdin::Terminal => {
                (terminal.slave.try_clone()?, terminal.master.try_clone()?)
            }
            _ => pipe_with(PipeFlags::CLOEXEC)?,
        };
        let stdin = match caller.stdin {
            Stdin::Unreadable => File::options().write(true).open("/dev/null")?.into(),
            Stdin::Terminal | Stdin::Pipe => stdin,
        };
        let feeder = Feeder {
            stdin: our_end.into(),
            is_terminal: caller.stdin == Stdin::Terminal,
            to_command: to_command.clone(),
        };
        thread::spawn(move || feeder.feed(&chunks));

        let stdout = match &terminal {
            Some(terminal) if caller.stdout_is_terminal => terminal.slave.try_clone()?,
            _ => streams.pipe_to(Stream::Stdout)?,
        };
        let stderr = match (caller.stderr, &terminal) {
            (Stderr::Terminal, Some(terminal)) => terminal.slave.try_clone()?,
            (Stderr::Stdout, _) => stdout.try_clone()?,
            _ => streams.pipe_to(Stream::Stderr)?,
        };
        let mut ends = ProgramEnds {
            stdin,
            stdout,
            stderr,
            terminal: None,
        };
        if let Some(Terminal { master, slave }) = terminal {
            if caller.stdout_is_terminal {
                streams.forward(master, Stream::Stdout);
            } else {
                streams.forward(master, Stream::Stderr);
            }
            ends.terminal = Some(slave);
        }
        Ok((streams, ends))
    }

    pub fn controls(&self) -> Arc<Controls> {
        self.controls.clone()
    }

    /// Returns when every writer has gone and the command has been sent what they wrote.
    pub fn drain(self) {
        for output in self.outputs {
            let _ = output.join();
        }
    }

    fn pipe_to(&mut self, stream: Stream) -> Result<OwnedFd> {
        let (ours, theirs) = pipe_with(PipeFlags::CLOEXEC)?;
        self.forward(ours, stream);
        Ok(theirs)
    }

    fn forward(&mut self, from: OwnedFd, stream: Stream) {
        let mut from = File::from(from);
        let controls = self.controls();
        let mut to = StreamWriter {
            to_command: self.to_command.clone(),
            stream,
        };
        self.outputs.push(thread::spawn(move || {
            let mut buffer = vec![0; PIPE_BYTES];
            // A terminal ends with an error.
            while let Ok(length @ 1..) = from.read(&mut buffer) {
                let closed = controls.closed[stream as usize].load(Ordering::Relaxed);
                if closed || to.write_all(&buffer[..length]).is_err() {
                    break;
                }
            }
        }));
    }
}

impl Controls {
    pub fn give_input(&self, bytes: Vec<u8>) {
        // The program may have closed its input.
        let _ = self.input.send(bytes);
    }

    pub fn resize(&self, window: Window) {
        let size = Winsize {
            ws_row: window.rows,
            ws_col: window.columns,
            ws_xpixel: 0,
            ws_ypixel: 0,
        };
        if let Some(terminal) = &self.terminal {
            let _ = termios::tcsetwinsize(terminal, size);
        }
    }

    /// Breaks the program's pipe.
    pub fn close(&self, stream: Stream) {
        self.closed[stream as usize].store(true, Ordering::Relaxed);
    }
}

struct Terminal {
    master: OwnedFd,
    slave: OwnedFd,
}

impl Terminal {
    fn open(caller: job::Streams) -> Result<Self> {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = pty::openpt(flags)?;
        pty::unlockpt(&master)?;
        let slave = pty::ioctl_tiocgptpeer(&master, flags)?;
        if !caller.is_raw {
            // The caller's terminal echoes and ends lines by itself.
            let mut settings = termios::tcgetattr(&slave)?;
            settings.local_modes -= LocalModes::ECHO;
            settings.output_modes -= OutputModes::OPOST;
            termios::tcsetattr(&slave, OptionalActions::Now, &settings)?;
        }
        Ok(Self { master, slave })
    }
}

/// Writes the caller's input to the program.
struct Feeder {
    stdin: File,
    is_terminal: bool,
    to_command: Sender<FromGuest>,
}

impl Feeder {
    fn feed(mut self, chunks: &mpsc::Receiver<Vec<u8>>) -> Result<()> {
        for chunk in chunks {
            if chunk.is_empty() {
                break;
            }
            self.stdin.write_all(&chunk)?;
            self.to_command.send(FromGuest::InputTaken)?;
        }
        // A pipe ends by being closed, which a terminal must not be.
        if self.is_terminal {
            self.stdin.write_all(&[END_OF_FILE])?;
        }
        Ok(())
    }
}
