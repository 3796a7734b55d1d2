// SPDX-License-Identifier: GPL-2.0

//! The machine's end of `--forward` and `--publish`.

use crate::channel::{Sender, ToGuest};
use crate::hosts::Host;
use crate::options::Network;
use crate::tunnel::{Service, Side, Tunnels};
use anyhow::{Context, Result};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

/// A port of the machine's loopback that leads to a host.
pub struct Published {
    listener: TcpListener,
    service: Service,
}

/// Takes the ports of `--publish`, so that one which is in use is refused before the guest boots.
pub fn publish(options: &Network) -> Result<Vec<Published>> {
    let hosts = Host::first(options.hosts);
    let mut all = Vec::new();
    for endpoint in &options.publish {
        let context = || format!("--publish {}:{}", endpoint.host, endpoint.port);
        let host = Host::find(&endpoint.host, &hosts).with_context(context)?;
        all.push(Published {
            listener: TcpListener::bind((Ipv4Addr::LOCALHOST, endpoint.port))
                .with_context(context)?,
            service: Service {
                host: Some(host.name.clone()),
                port: endpoint.port,
            },
        });
    }
    Ok(all)
}

/// For when the guest has its job.
pub fn start(published: Vec<Published>, to_guest: Sender<ToGuest>) -> Arc<Tunnels> {
    let send = move |message| to_guest.send(ToGuest::Tunnel(message));
    let tunnels = Tunnels::new(Side::Machine, send, connect);
    for Published { listener, service } in published {
        let tunnels = tunnels.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                tunnels.open(stream, service.clone());
            }
        });
    }
    tunnels
}

fn connect(service: &Service) -> Result<TcpStream> {
    let addresses: [SocketAddr; 2] = [
        (Ipv4Addr::LOCALHOST, service.port).into(),
        (Ipv6Addr::LOCALHOST, service.port).into(),
    ];
    Ok(TcpStream::connect(&addresses[..])?)
}
