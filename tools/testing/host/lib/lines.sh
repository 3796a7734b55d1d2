# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash disable=SC2034
#
# For tests of the lines that reports name. The sources mark each with a comment "at WORD".

NL=$'\n'
LINE="[^$NL]*"

# compile PROGRAM OPTION...: from a copy in the project's folder, as a user would.
compile() {
	cp "$HOST_LIB"/{"$1.c",local_qp.h,scenario.h} .
	cc -g -o "$1" "$1.c" "${@:2}" -libverbs
}

# at WORD FILE: the regular expression for the place of that mark.
at() {
	local number

	number=$(grep -n "/\* at $1 \*/" "$2" | cut -d: -f1)
	echo "$2:${number:?no line of $2 is marked $1}($NL|\$)"
}

# is_silent PROGRAM SCENARIO: the twin passes, and nothing is said of it but that it sent nothing.
is_silent() {
	says 0 '^(ferroce: an RDMA device was opened, but no RoCE packet was moved; [^$]*such a run)?$' \
		run --strict "$1" "$2" right
}
