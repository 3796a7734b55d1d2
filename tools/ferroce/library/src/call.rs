// SPDX-License-Identifier: GPL-2.0

//! One call of the program's, and what init is told of it in strict mode.

use crate::abi::Context;
use crate::{init, profiles, stack, switches};
use alloc::string::ToString;
use core::cell::OnceCell;
use core::ffi::{c_int, CStr};
use core::sync::atomic::{AtomicU64, Ordering};
use ferroce_protocol::{Clue, Message, Object, Reason, Step};
use rxe_common::injection::Verb;
use rxe_common::profile::{Excess, Profile};

/// The failures that init has been told of, each as its site and its errno. A program may repeat a
/// post to a full queue millions of times.
static TOLD: [AtomicU64; 64] = [const { AtomicU64::new(0) }; 64];

pub struct Call {
    /// Its name in C.
    function: &'static CStr,
    context: *mut Context,
    /// The verb as which an injection rule would count it.
    verb: Option<Verb>,
    site: OnceCell<u32>,
}

impl Call {
    /// # Safety
    ///
    /// `context` stays open for as long as the result is used.
    pub unsafe fn new(function: &'static CStr, context: *mut Context) -> Self {
        Self {
            function,
            context,
            verb: None,
            site: OnceCell::new(),
        }
    }

    pub fn counts_as(self, verb: Verb) -> Self {
        Self {
            verb: Some(verb),
            ..self
        }
    }

    fn context(&self) -> &Context {
        // SAFETY: The caller of `new` vouched for it.
        unsafe { &*self.context }
    }

    /// Where the program has made the call, as a mark.
    pub fn site(&self) -> u32 {
        *self.site.get_or_init(stack::site)
    }

    /// The errno with which an injection rule fails a call that does not reach the driver.
    pub fn injected_errno(&self) -> Option<c_int> {
        let verb = self.verb.filter(|verb| switches::has_rule(*verb))?;
        init::injected_errno(&self.context().device_name(), verb)
    }

    /// The call is about to destroy `object`.
    pub fn destroys(&self, object: Object) {
        let site = self.site();
        init::tell(&Message::Destroying { object, site });
    }

    /// The call has taken `step` so many times.
    pub fn list(&self, step: Step, count: u32) {
        if switches::lists_calls() {
            let site = self.site();
            init::tell(&Message::Called {
                device: self.context().device_name(),
                step,
                count,
                site,
            });
        }
    }

    /// The call has returned `error`, which is 0 or an errno.
    pub fn returned(&self, error: c_int) {
        self.returned_with(error, |errno| match errno {
            libc::EBUSY if self.verb.is_none() => Clue::Reason(Reason::InUse),
            _ => Clue::None,
        });
    }

    /// As [`Self::returned`]. After a failure, `explain` is given the errno.
    pub fn returned_with(&self, error: c_int, explain: impl FnOnce(c_int) -> Clue) {
        if !switches::is_strict() {
            return;
        }
        // Older providers return some errors negated.
        let errno = error.abs();
        if errno == 0 {
            if let Some(verb) = self.verb {
                self.list(verb.into(), 1);
            }
        } else if self.is_new_failure(errno) {
            init::tell(&Message::Refused {
                function: self.function.to_string_lossy().into(),
                device: self.context().device_name(),
                errno,
                clue: init::unnoticed(|| explain(errno)),
                site: self.site(),
            });
        }
    }

    /// As [`Self::returned_with`], for a call that returns a new object, or null with `errno`.
    pub fn made<T>(&self, object: *mut T, explain: impl FnOnce(c_int) -> Clue) {
        let mut error = 0;
        if object.is_null() {
            // Where the provider forgets to set errno, it has refused an argument.
            error = match init::errno() {
                0 => libc::EINVAL,
                errno => errno,
            };
        }
        self.returned_with(error, explain);
    }

    fn is_new_failure(&self, errno: c_int) -> bool {
        let site = self.site();
        let failure = (u64::from(site) << 32) | errno as u64;
        TOLD[site as usize % TOLD.len()].swap(failure, Ordering::Relaxed) != failure
    }

    pub fn profile(&self) -> &'static Profile {
        profiles::of(self.context)
    }

    /// The clue that a check of the device's profile gives, if it fails with this `errno`.
    pub fn compare(
        &self,
        errno: c_int,
        check: impl FnOnce(&Profile) -> Result<(), Excess>,
    ) -> Clue {
        match check(self.profile()) {
            Err(excess) if excess.errno() == errno => self.beyond_profile(excess),
            _ => Clue::None,
        }
    }

    pub fn beyond_profile(&self, excess: Excess) -> Clue {
        Clue::Reason(Reason::BeyondProfile(
            self.profile().explain(excess).to_string(),
        ))
    }
}

/// A clue that gives `reason`, if there is one.
pub fn clue(reason: Option<Reason>) -> Clue {
    reason.map_or(Clue::None, Clue::Reason)
}
