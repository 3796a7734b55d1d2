// SPDX-License-Identifier: GPL-2.0

//! The guest's end of `--forward` and `--publish`.

use crate::channel::{FromGuest, Sender};
use crate::hosts::{namespace, Host, Nic, MAX_HOSTS, MAX_NICS};
use crate::tunnel::{Service, Side, Tunnels};
use anyhow::{Context, Result};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

const LOOPBACK: [IpAddr; 2] = [
    IpAddr::V4(Ipv4Addr::LOCALHOST),
    IpAddr::V6(Ipv6Addr::LOCALHOST),
];

pub fn tunnels(to_command: &Sender<FromGuest>) -> Arc<Tunnels> {
    let to_command = to_command.clone();
    let send = move |message| to_command.send(FromGuest::Tunnel(message));
    Tunnels::new(Side::Guest, send, connect)
}

/// A server may listen on the host's loopback, or only on one of its NICs.
fn connect(service: &Service) -> Result<TcpStream> {
    let hosts = Host::first(MAX_HOSTS);
    let host = Host::find(service.host.as_deref().unwrap_or_default(), &hosts)?;
    let own = host.nics(MAX_NICS).map(|nic: Nic| IpAddr::from(nic.ipv4()));
    let addresses = LOOPBACK.into_iter().chain(own);
    let addresses = Vec::from_iter(addresses.map(|address| SocketAddr::new(address, service.port)));
    namespace::within(&host.name, || Ok(TcpStream::connect(&addresses[..])?))
}

/// The ports of the hosts' loopbacks that lead to the machine's.
pub struct Forwards {
    ports: Vec<u16>,
    listeners: Vec<Listener>,
    tunnels: Arc<Tunnels>,
}

struct Listener {
    host: Host,
    port: u16,
    socket: TcpListener,
}

impl Forwards {
    pub fn new(ports: Vec<u16>, tunnels: Arc<Tunnels>) -> Self {
        Self {
            ports,
            listeners: Vec::new(),
            tunnels,
        }
    }

    pub fn add_host(&mut self, host: &Host) -> Result<()> {
        for &port in &self.ports {
            for address in LOOPBACK {
                let socket =
                    namespace::within(&host.name, || Ok(TcpListener::bind((address, port))?));
                let socket = socket.with_context(|| format!("cannot forward port {port}"))?;
                socket.set_nonblocking(true)?;
                self.listeners.push(Listener {
                    host: host.clone(),
                    port,
                    socket,
                });
            }
        }
        Ok(())
    }

    pub fn remove_host(&mut self, host: &Host) {
        self.listeners.retain(|listener| listener.host != *host);
    }

    pub fn files(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.listeners
            .iter()
            .map(|listener| listener.socket.as_fd())
    }

    /// Opens a tunnel for each connection that waits.
    pub fn accept(&self) {
        for listener in &self.listeners {
            while let Ok((stream, _)) = listener.socket.accept() {
                self.tunnels.open(
                    stream,
                    Service {
                        host: None,
                        port: listener.port,
                    },
                );
            }
        }
    }
}
