# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Commands for the second guest. They take a link of their own, so a test may
# do what it likes to the first.

# The second guest's driver, or nothing if there is only one guest.
: "${PEER:=}"
declare -gA CONTROL_ADDRESS=([a]=192.0.2.1 [b]=192.0.2.2)
CONTROL_PORT=7000
STATUS_MARK='@exit-status:'

# open_control_link a|b
open_control_link() {
	ip addr add "${CONTROL_ADDRESS[$1]}/30" dev eth1
	ip link set eth1 up
	[[ $1 == b ]] || wait_for on_peer true 2>/dev/null
}

serve_commands() {
	PEER='' BASH_ENV=$RDMA_LIB/all.sh exec socat \
		"TCP4-LISTEN:$CONTROL_PORT,fork,reuseaddr,nodelay,backlog=64" \
		"EXEC:bash -c serve_command,nofork"
}

serve_command() {
	local line

	unset BASH_ENV
	read -r line
	(eval "$line") </dev/null 2>&1
	echo "$STATUS_MARK$?"
}

# on_peer COMMAND...: runs a program or a function of this library in the second
# guest. Its errors come with its output, and it has no input.
on_peer() (
	exec 3<>"/dev/tcp/${CONTROL_ADDRESS[b]}/$CONTROL_PORT" || exit
	echo "${*@Q}" >&3
	while IFS= read -r -u 3 line; do
		if [[ $line == *"$STATUS_MARK"* ]]; then
			printf %s "${line%"$STATUS_MARK"*}"
			exit "${line##*:}"
		fi
		printf '%s\n' "$line"
	done
	fail "the second guest went away"
)

# in_each_guest COMMAND...
in_each_guest() {
	"$@" && { [[ -z $PEER ]] || on_peer "$@"; }
}
