# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash disable=SC2154
#
# The counters of a host's device.

# counter HOST NAME: prints one of the device's counters.
counter() {
	prints " $2 ([0-9]+)" on "$1" rdma statistic show link "${DEV[$1]}/1" ||
		fail "${DEV[$1]} has no counter $2" || return
	echo "${BASH_REMATCH[1]}"
}

# counter_above HOST NAME VALUE
counter_above() {
	local value

	value=$(counter "$1" "$2") && ((value > $3))
}

# raises HOST COUNTER COMMAND...
raises() {
	local before

	before=$(counter "$1" "$2")
	"${@:3}"
	counter_above "$1" "$2" "$before" || fail "$2 of host $1 is still $before"
}
