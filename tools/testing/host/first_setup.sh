#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The first set-up waits while the host's apt is busy, and stops at once for any
# other error of apt's.

# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/lib/cases.sh"

# set_up_with ERROR: from an empty cache, with an apt-get that answers the first
# call of each command with ERROR. It ends, at the latest, where it needs bwrap.
set_up_with() {
	HOST=$(mktemp -d -p "$SCRATCH")
	mkdir "$HOST/bin"
	printf '#!/bin/sh\nexec "$@"\n' >"$HOST/bin/sudo"
	ln -s /bin/false "$HOST/bin/bwrap"
	cat >"$HOST/bin/apt-get" <<-EOF
		#!/bin/sh
		echo "\$1" >>"$HOST/calls"
		[ "\$(grep -c "\$1" "$HOST/calls")" -gt 1 ] || { echo "$1" >&2; exit 100; }
	EOF
	chmod +x "$HOST"/bin/{sudo,apt-get}
	not env PATH="$HOST/bin:$PATH" FERROCE_CACHE="$HOST/cache" "$VM/setup" 2>"$HOST/said"
}

apt_was_asked() {
	[[ $(xargs <"$HOST/calls") == "$*" ]] || fail "apt was asked: $(xargs <"$HOST/calls")"
}

busy_apt() {
	set_up_with "E: Could not get lock /var/lib/apt/lists/lock. It is held by process 1"
	apt_was_asked update update install install
	grep -q "making a Debian" "$HOST/said"
}

broken_apt() {
	set_up_with "E: Malformed entry 1 in list file"
	apt_was_asked update
	grep -q "Malformed entry" "$HOST/said"
}

test_case "a busy apt is waited for" busy_apt
test_case "another error of apt's stops it, and is shown" broken_apt
