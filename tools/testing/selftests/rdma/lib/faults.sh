# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The checking kernel's fault injection.

DEBUGFS=/sys/kernel/debug

# inject KIND SETTING=VALUE...
inject() {
	local setting

	for setting in "${@:2}"; do
		echo "${setting#*=}" >"$DEBUGFS/$1/${setting%%=*}"
	done
}

# aim_at_driver DEPTH: of all allocations, those may fail that have the module within
# so many frames of the stack. They do so quietly.
aim_at_driver() {
	local start size kind

	start=$(</sys/module/rdma_rxe/sections/.text) size=$(</sys/module/rdma_rxe/coresize)
	for kind in failslab fail_page_alloc; do
		inject "$kind" probability=0 space=0 verbose=0 ignore-gfp-wait=N "stacktrace-depth=$1" \
			"require-start=$start" "require-end=$(printf %#x $((start + size)))"
	done
	inject fail_page_alloc min-order=0
	inject fail_usercopy verbose=0
}
