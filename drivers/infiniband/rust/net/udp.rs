// SPDX-License-Identifier: GPL-2.0

//! A UDP port that is open in each namespace where somebody needs it.

use super::device::{Interface, NamespaceId, NetDevice};
use super::incoming::{Incoming, Unsupported};
use super::notifier::{DeviceEvent, DeviceListener, Notifier};
use crate::sys;
use core::ptr::{null_mut, NonNull};
use kernel::error::to_result;
use kernel::prelude::*;
use kernel::sync::{new_mutex, rcu, Arc, Mutex};
use kernel::types::ScopeGuard;

/// Takes the datagrams of a [`UdpPort`].
pub trait Receiver: Send + Sync + 'static {
    /// Runs in a softirq, on any number of CPUs at once.
    ///
    /// `arrival` is the receiving interface or, for a packet from this host, the one that has its
    /// address.
    fn receive(&self, incoming: Result<Incoming, Unsupported>, arrival: Interface);
}

/// An encapsulation socket.
///
/// # Invariants
///
/// The socket is owned, and its namespace is in working order.
struct Socket(NonNull<sys::sock>);

impl Socket {
    /// Binds the port of `shared` for one address family.
    ///
    /// # Safety
    ///
    /// `net` must stay in working order until the result is dropped, and `shared` must stay valid
    /// for a grace period longer.
    unsafe fn open(net: *mut sys::net, family: u32, shared: &Shared) -> Result<Self> {
        let mut socket = null_mut();
        // SAFETY: Zeros are valid in both structures. `net` works, so success yields a socket.
        // Its user data is what `receive` expects, and the caller keeps that valid long enough.
        unsafe {
            let mut binding: sys::udp_port_cfg = core::mem::zeroed();
            binding.family = family as u8;
            binding.local_udp_port = shared.port.to_be();
            binding.set_ipv6_v6only(1);
            to_result(sys::rs_udp_sock_create(net, &mut binding, &mut socket))?;

            let sk = (*socket).sk;
            let mut tunnel: sys::udp_tunnel_sock_cfg = core::mem::zeroed();
            tunnel.sk_user_data = core::ptr::from_ref(shared).cast_mut().cast();
            tunnel.encap_type = 1;
            tunnel.encap_rcv = Some(receive);
            sys::rs_setup_udp_tunnel_sock(net, sk, &mut tunnel);
            // Nobody parses inner packets, so whole-packet checksums would be wasted work.
            sys::rs_inet_dec_convert_csum(sk);
            sys::rs_udp_set_gro(sk);
            Ok(Self(NonNull::new_unchecked(sk)))
        }
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        // SAFETY: By the type invariant, the socket is ours and its namespace still works.
        unsafe { sys::rs_udp_tunnel_sock_release(self.0.as_ptr()) };
    }
}

/// The sockets' `encap_rcv`.
///
/// # Safety
///
/// Only the UDP layer may call this, for a [`Socket`].
unsafe extern "C" fn receive(sk: *mut sys::sock, skb: *mut sys::sk_buff) -> c_int {
    // SAFETY: The UDP layer gives us the packet.
    let Some(arrival) = (unsafe { Incoming::adopt(NonNull::new_unchecked(skb)) }) else {
        return 0;
    };
    // SAFETY: RCU is held. The user data is null or the `Shared`, which outlives the socket by a
    // grace period.
    if let Some(shared) = unsafe { sys::rs_sk_user_data(sk).cast::<Shared>().as_ref() } {
        shared.receiver.receive(arrival.packet, arrival.interface);
    }
    0
}

/// The port in one namespace.
struct Sockets {
    namespace: NamespaceId,
    /// The namespace's cookie. Unlike its ID, that is never reused.
    cookie: u64,
    /// The number of [`UdpPortRef`]s.
    users: usize,
    _ipv4: Socket,
    _ipv6: Option<Socket>,
    #[cfg(CONFIG_NETFILTER)]
    _gso_hook: super::gso_hook::GsoHook,
}

// SAFETY: Sockets and hooks may be released on any thread.
unsafe impl Send for Sockets {}

/// What a port shares with its sockets and its notifier.
///
/// # Invariants
///
/// The namespaces in `open` are in working order: each is removed when its loopback device
/// unregisters, if not before.
#[pin_data(PinnedDrop)]
struct Shared {
    port: u16,
    receiver: Arc<dyn Receiver>,
    #[pin]
    open: Mutex<KVec<Sockets>>,
}

impl DeviceListener for Shared {
    fn device_changed(&self, device: &NetDevice, event: DeviceEvent) {
        if event == DeviceEvent::Unregister && device.is_loopback() {
            let namespace = device.interface().namespace;
            self.open.lock().retain(|open| open.namespace != namespace);
        }
    }
}

#[pinned_drop]
impl PinnedDrop for Shared {
    fn drop(self: Pin<&mut Self>) {
        // SAFETY: Any thread that may sleep may wait for the receive path.
        unsafe { sys::synchronize_net() };
    }
}

/// A UDP port on every IPv4 and IPv6 address, in the namespaces where it has been opened.
///
/// Dropping it closes the port everywhere. Every operation sleeps, and making and dropping it
/// take the RTNL lock.
pub struct UdpPort {
    shared: Arc<Shared>,
    _notifier: Notifier<Shared>,
}

impl UdpPort {
    /// Prepares to pass datagrams for `port` to `receiver`.
    pub fn new(port: u16, receiver: Arc<dyn Receiver>) -> Result<Self> {
        let shared = pin_init!(Shared {
            port,
            receiver,
            open <- new_mutex!(KVec::new()),
        });
        let shared = Arc::pin_init(shared, GFP_KERNEL)?;
        let _notifier = Notifier::for_devices(shared.clone())?;
        Ok(Self { shared, _notifier })
    }

    /// Opens the port in the namespace of `device`, unless it is open. The RTNL lock may be held.
    pub fn open(&self, device: &NetDevice) -> Result<UdpPortRef> {
        let rcu = rcu::read_lock();
        let net = device.live_namespace(&rcu).ok_or(ENODEV)?;
        // SAFETY: RCU keeps the namespace allocated.
        if unsafe { sys::rs_maybe_get_net(net) }.is_null() {
            return Err(ENODEV);
        }
        rcu.unlock();
        // SAFETY: This gives up the reference that was counted above.
        let _held = ScopeGuard::new(|| unsafe { sys::rs_put_net(net) });
        // SAFETY: We hold the namespace.
        let cookie = unsafe { (*net).net_cookie };
        let shared = self.shared.clone();
        let mut open = self.shared.open.lock();
        if let Some(sockets) = open.iter_mut().find(|sockets| sockets.cookie == cookie) {
            sockets.users += 1;
            return Ok(UdpPortRef { shared, cookie });
        }
        // SAFETY: We hold the namespace until it is listed, and from then on our notifier closes
        // the sockets in time. Dropping `shared` waits for a grace period.
        let sockets = unsafe {
            Sockets {
                namespace: NamespaceId(net.addr()),
                cookie,
                users: 1,
                _ipv4: Socket::open(net, sys::AF_INET, &shared)?,
                _ipv6: if sys::rs_ipv6_mod_enabled() {
                    Some(Socket::open(net, sys::AF_INET6, &shared)?)
                } else {
                    None
                },
                #[cfg(CONFIG_NETFILTER)]
                _gso_hook: super::gso_hook::GsoHook::new(net, shared.port)?,
            }
        };
        open.push(sockets, GFP_KERNEL)?;
        Ok(UdpPortRef { shared, cookie })
    }
}

/// Keeps a [`UdpPort`] open in a namespace, but not the namespace alive. Dropping it sleeps.
pub struct UdpPortRef {
    shared: Arc<Shared>,
    cookie: u64,
}

impl Drop for UdpPortRef {
    fn drop(&mut self) {
        let mut open = self.shared.open.lock();
        // The sockets are gone already if their namespace is.
        if let Some(sockets) = open
            .iter_mut()
            .find(|sockets| sockets.cookie == self.cookie)
        {
            sockets.users -= 1;
        }
        open.retain(|sockets| sockets.users > 0);
    }
}
