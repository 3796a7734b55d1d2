#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The module builds for the oldest series, from Debian's headers and the carried crates.

# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/lib/cases.sh"

OLDEST=${TRIED_SERIES[0]}

builds_without_warnings() {
	local module=build/module-$OLDEST/rdma_rxe.ko

	says 0 "with carried Rust crates" make -C "$CHECKOUT" module KERNEL_SERIES="$OLDEST"
	not grep -i warning "$SCRATCH/said"
	prints "^$OLDEST\\." "$VM/enter" modinfo -F vermagic "$module"
}

# A type that bindgen has got wrong would crash a user's kernel.
layouts_are_checked() {
	local built=("$CHECKOUT/build/module-$OLDEST"/*/carried)

	grep -qF '"Offset of field: net::loopback_dev"' "${built[-1]}/rdma_sys_generated.rs"
	grep -qF '"Size of task_struct"' "${built[-1]}/carried/rust/bindings/bindings_generated.rs"
}

# That series can have IPv6 as a module, though Debian's kernel does not.
helpers_take_modular_ipv6() {
	local kdir config

	kdir=$(realpath "$CACHE/state/series/$OLDEST"/usr/lib/modules/*/build)
	config=$kdir/include/generated/autoconf.h
	sed 's/CONFIG_IPV6 1/CONFIG_IPV6_MODULE 1/' "$config" >"$SCRATCH/autoconf.h"
	grep -q CONFIG_IPV6_MODULE "$SCRATCH/autoconf.h"
	"$VM/enter" --ro-bind "$SCRATCH/autoconf.h" "/cache/${config#"$CACHE"/state/}" sh -ec "
		cp -r Kbuild drivers include /tmp
		make -s -C /cache/${kdir#"$CACHE"/state/} M=/tmp drivers/infiniband/rust/helpers.o"
}

# A probe that has stopped matching would silently take the newest kernel for an old one.
newest_lacks_nothing() {
	expect_eq "what the tree's kernel lacks" \
		"$("$VM/enter" drivers/infiniband/rust/compat/probe /usr/src/kernel-build/source)" ''
}

test_case "the module builds for Linux $OLDEST" builds_without_warnings
test_case "its build has checked the layouts of its bindings" layouts_are_checked
test_case "its C compiles with CONFIG_IPV6=m" helpers_take_modular_ipv6
test_case "the newest kernel needs no substitutes" newest_lacks_nothing
