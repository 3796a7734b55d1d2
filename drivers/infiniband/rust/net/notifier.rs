// SPDX-License-Identifier: GPL-2.0

//! News of devices and neighbours, from every namespace.

use super::{Neighbour, NetDevice};
use crate::sys;
use kernel::error::to_result;
use kernel::prelude::*;
use kernel::sync::Arc;
use kernel::types::Opaque;

/// What happened to a device.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DeviceEvent {
    /// It was brought up or down, or its carrier changed.
    State,
    /// Its MTU changed.
    Mtu,
    /// Its hardware address changed, or it is a bond that changed its active member.
    Address,
    /// It is being deleted or is leaving its namespace. Repeats while references to it remain.
    Unregister,
}

/// Hears of changes to devices.
pub trait DeviceListener: Send + Sync + 'static {
    /// Runs with the RTNL lock held, and may sleep.
    fn device_changed(&self, device: &NetDevice, event: DeviceEvent);
}

/// Hears of changes to ARP and neighbour discovery entries.
pub trait NeighbourListener: Send + Sync + 'static {
    /// Runs in any context with interrupts on, and must not sleep.
    fn neighbour_changed(&self, neighbour: &Neighbour);
}

type Head = sys::notifier_block;
type Callback = unsafe extern "C" fn(*mut Head, c_ulong, *mut c_void) -> c_int;
type ChainCall = unsafe extern "C" fn(*mut Head) -> c_int;

/// A notifier block and its listener. The chain's pointer to the first field is one to the whole.
#[repr(C)]
struct Block<T> {
    block: Opaque<Head>,
    listener: Arc<T>,
}

/// Keeps a listener on a notifier chain. Making and dropping one sleeps and takes the RTNL lock.
///
/// # Invariants
///
/// `block` is on the chain that `remove` takes it off.
pub struct Notifier<T> {
    block: KBox<Block<T>>,
    remove: ChainCall,
}

// SAFETY: Only the chain touches the block, under its own lock.
unsafe impl<T: Send + Sync> Send for Notifier<T> {}
// SAFETY: A shared reference gives access to nothing.
unsafe impl<T: Send + Sync> Sync for Notifier<T> {}

impl<T> Notifier<T> {
    /// Puts `listener` on a chain, by way of `add`.
    ///
    /// # Safety
    ///
    /// `call` must suit the chain and expect a `Block<T>`, and `remove` must undo
    /// `add` and wait for running callbacks.
    unsafe fn new(
        listener: Arc<T>,
        call: Callback,
        add: ChainCall,
        remove: ChainCall,
    ) -> Result<Self> {
        let block = Opaque::new(sys::notifier_block {
            notifier_call: Some(call),
            next: core::ptr::null_mut(),
            priority: 0,
        });
        let block = KBox::new(Block { block, listener }, GFP_KERNEL)?;
        // SAFETY: The block stays where it is until `drop` has taken it off the chain.
        to_result(unsafe { add(core::ptr::from_ref(&*block).cast_mut().cast()) })?;
        Ok(Self { block, remove })
    }
}

impl<T: DeviceListener> Notifier<T> {
    /// Listens to devices. When this is dropped, every device seems to unregister.
    pub fn for_devices(listener: Arc<T>) -> Result<Self> {
        let register = sys::register_netdevice_notifier;
        let unregister = sys::unregister_netdevice_notifier;
        // SAFETY: The three functions belong to one chain.
        unsafe { Self::new(listener, Self::on_device, register, unregister) }
    }

    /// # Safety
    ///
    /// Only the netdevice chain may call this, with the block of a `Block<T>`.
    unsafe extern "C" fn on_device(block: *mut Head, event: c_ulong, info: *mut c_void) -> c_int {
        let event = match event as u32 {
            sys::NETDEV_UP | sys::NETDEV_DOWN | sys::NETDEV_CHANGE => DeviceEvent::State,
            sys::NETDEV_CHANGEMTU => DeviceEvent::Mtu,
            sys::NETDEV_CHANGEADDR | sys::NETDEV_BONDING_FAILOVER => DeviceEvent::Address,
            sys::NETDEV_UNREGISTER => DeviceEvent::Unregister,
            _ => return sys::NOTIFY_DONE as c_int,
        };
        // SAFETY: The chain passes our block.
        let block = unsafe { &*block.cast::<Block<T>>() };
        // SAFETY: It also passes a record that names a device in use.
        let device =
            unsafe { NetDevice::from_raw((*info.cast::<sys::netdev_notifier_info>()).dev) };
        block.listener.device_changed(device, event);
        sys::NOTIFY_DONE as c_int
    }
}

impl<T: NeighbourListener> Notifier<T> {
    /// Listens to neighbours.
    pub fn for_neighbours(listener: Arc<T>) -> Result<Self> {
        let register = sys::register_netevent_notifier;
        let unregister = sys::unregister_netevent_notifier;
        // SAFETY: The three functions belong to one chain.
        unsafe { Self::new(listener, Self::on_netevent, register, unregister) }
    }

    /// # Safety
    ///
    /// Only the netevent chain may call this, with the block of a `Block<T>`.
    unsafe extern "C" fn on_netevent(block: *mut Head, event: c_ulong, ptr: *mut c_void) -> c_int {
        if event as u32 == sys::NETEVENT_NEIGH_UPDATE {
            // SAFETY: The chain passes our block.
            let block = unsafe { &*block.cast::<Block<T>>() };
            // SAFETY: With this event it passes a neighbour that it holds.
            if let Some(neighbour) = unsafe { Neighbour::read(ptr.cast()) } {
                block.listener.neighbour_changed(&neighbour);
            }
        }
        sys::NOTIFY_DONE as c_int
    }
}

impl<T> Drop for Notifier<T> {
    fn drop(&mut self) {
        // SAFETY: The block is on the chain by the type invariant.
        unsafe { (self.remove)(self.block.block.get()) };
    }
}
