// SPDX-License-Identifier: GPL-2.0

//! Membership of IP multicast groups.

use super::{be32, in6_addr, NetDevice};
use crate::sys;
use core::net::IpAddr;
use kernel::error::to_result;
use kernel::prelude::*;
use kernel::{sync::rcu, types::ScopeGuard};

/// A device's membership of a group, announced by IGMP or MLD. It does not hold the device.
///
/// Making and dropping one sleeps and takes the RTNL lock.
pub struct Membership {
    /// Unlike a [`NamespaceId`](super::NamespaceId), never reused.
    namespace_cookie: u64,
    ifindex: i32,
    group: IpAddr,
}

impl Membership {
    /// Joins `group` on `device`.
    pub fn join(device: &NetDevice, group: IpAddr) -> Result<Self> {
        if !group.is_multicast() {
            return Err(EINVAL);
        }
        let _rtnl = rtnl_lock();
        let net = device.live_namespace(&rcu::read_lock()).ok_or(ENODEV)?;
        // SAFETY: RTNL keeps the device registered, and with it the namespace in working order.
        let namespace_cookie = unsafe {
            match group {
                IpAddr::V4(v4) => {
                    let ipv4 = sys::rs_in_dev_get_rtnl(device.as_raw());
                    if ipv4.is_null() {
                        return Err(EINVAL);
                    }
                    sys::ip_mc_inc_group(ipv4, be32(v4));
                }
                IpAddr::V6(v6) => to_result(sys::ipv6_dev_mc_inc(device.as_raw(), &in6_addr(v6)))?,
            }
            (*net).net_cookie
        };
        Ok(Self {
            namespace_cookie,
            ifindex: device.interface().index,
            group,
        })
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        let _rtnl = rtnl_lock();
        let rcu = rcu::read_lock();
        // SAFETY: RCU is held, which protects the lists of namespaces and of devices.
        let device = unsafe { sys::rs_dev_get_by_cookie_rcu(self.namespace_cookie, self.ifindex) };
        rcu.unlock();
        // A device that leaves its namespace leaves its groups.
        if device.is_null() {
            return;
        }
        // SAFETY: RTNL keeps the device registered. Leaving a group twice does nothing.
        unsafe {
            match self.group {
                IpAddr::V4(v4) => {
                    let ipv4 = sys::rs_in_dev_get_rtnl(device);
                    if !ipv4.is_null() {
                        sys::rs_ip_mc_dec_group(ipv4, be32(v4));
                    }
                }
                IpAddr::V6(v6) => {
                    sys::ipv6_dev_mc_dec(device, &in6_addr(v6));
                }
            }
        }
    }
}

/// Locks the configuration of all devices until the result is dropped.
fn rtnl_lock() -> impl Drop {
    // SAFETY: Any thread that may sleep may take the lock.
    unsafe { sys::rtnl_lock() };
    // SAFETY: The guard is dropped once, and this file keeps it on the thread that locked.
    ScopeGuard::new(|| unsafe { sys::rtnl_unlock() })
}
