#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# shellcheck source-path=SCRIPTDIR disable=SC2016
#
# Under `ferroce run` a program is as it would be outside: its user, streams,
# terminal, signals and status. What goes wrong is explained.

source "$(dirname "$0")/lib/cases.sh"
source "$(dirname "$0")/lib/tarball.sh"

inherits() {
	local show='id -u; id -g; pwd; umask; ulimit -n; printf "[%s]" "$ODD" "$@"'
	local words=('two words' '' '$(id)' $'\xff\n' --help)

	export ODD=$'a b\n\xfe'
	umask 027
	ulimit -n 321
	expect_eq "what it sees" "$(run -- sh -c "$show" sh "${words[@]}")" \
		"$("${AS_USER[@]}" sh -c "$show" sh "${words[@]}")"
	expect_eq "the user with --root" "$(run --root id -u)" 0
}

streams_are_exact() {
	head -c 300000 /dev/urandom >data
	run_line 'cat; cat data data >&2' <data >out 2>err
	cmp data out
	cat data data | cmp - err
	expect_eq "both in one" "$(run_line 'for n in $(seq 50); do echo $n; echo -$n >&2; done' 2>&1)" \
		"$(seq 50 | sed 'p;s/^/-/')"
	run_line '! test -t 0 && ! test -t 1 && ! test -t 2'
}

pipe_breaks() {
	expect_status 141 eval 'run yes | head -1'
}

statuses() {
	expect_status 42 run_line 'exit 42'
	expect_status 139 run_line 'kill -SEGV $$'
	says 127 "cannot run 'no-such'" run no-such
	says 127 'needs sh -c' run 'echo hello'
	says 126 'Permission denied' run /etc/passwd
	says 125 'No space left' eval 'run echo >/dev/full'
	run_line 'sleep 1000 & on b sleep 1000 &'
}

times_out() {
	says 124 'did not end within 5s' "${FERROCE[@]}" run --timeout '5 S' \
		sh -c 'trap "" TERM; echo so far; sleep 1000' >out
	expect_eq "the output" "$(<out)" "so far"
}

# start LINE: in the background, as $RUN, with input that it never reads.
start() {
	rm -f started
	env --default-signal "${FERROCE[@]}" run -- sh -c "$1; touch started; sleep 1000 & wait" </dev/zero &
	RUN=$!
	wait_for test -e started
}

signals_reach_it() {
	start 'trap "exit 7" INT'
	kill -INT "$RUN"
	expect_status 7 wait "$RUN"
	start true
	kill -TERM "$RUN"
	expect_status 143 wait "$RUN"
}

interrupts() {
	kill -INT "$RUN" || true
	has_ended "$RUN"
}

second_interrupt_ends_it() {
	start 'trap "" INT'
	until interrupts; do sleep 0.5; done
	expect_status 130 wait "$RUN"
}

leaves_nothing() {
	local kernel processes process

	mkdir -m 777 ../home
	export HOME=$SCRATCH/home TMPDIR=$SCRATCH/home
	start 'on b rping -s & wait_for is_listening b 7174'
	kernel=$(cat /proc/"$RUN"/task/*/children)
	processes=$(cat /proc/"${kernel% }"/task/*/children)
	(($(wc -w <<<"$processes") > 3))
	kill -KILL "$RUN"
	for process in $kernel $processes; do
		wait_for has_ended "$process"
	done
	expect_eq "what is left" "$(ls -A ../home)" ''
}

# in_terminal LINE: the line has the command as "$@".
in_terminal() {
	SHELL=/bin/bash script -qec "set -- ${FERROCE[*]@Q}; $1" /dev/null
}

type_when() {
	wait_for grep -qs "$1" screen && printf %b "$2"
}

# The terminal's input stays open until its output says that all is done.
# shellcheck disable=SC2094
has_a_terminal() {
	type_when status '' | in_terminal 'stty rows 31 cols 97; before=$(stty -g)
		"$@" run -- sh -ec "test -t 0; test -t 2; stty size; echo apart >/dev/tty"
		"$@" run -- sh -ec "test ! -t 1; test -t 2; echo piped" | cat
		[[ $(stty -g) == "$before" ]]; echo "status $?"' >screen
	expect_eq "the screen" "$(<screen)" $'31 97\r\napart\r\npiped\r\nstatus 0\r'
}

# shellcheck disable=SC2094
shell_is_interactive() {
	rm -f screen
	{
		type_when 'ready>' 'echo on-$(hostname); sh -c "echo sl\\eeping; exec sleep 1000"\n'
		type_when '^sleeping' '\003'
		type_when '\^C' 'exit $?\n'
		wait_for grep -q status screen
	} | in_terminal 'SHELL=/bin/sh PS1="ready>" "$@" shell; echo "status $?"' >screen
	prints 'host b: rxe_b on veth_b, 10.0.0.2 and fd00::2.*on-a.*status 130' cat screen
}

eight_at_once() {
	local number runs=() run

	for number in {1..8}; do
		run_line "on b rping -s -C 3 & wait_for is_listening b cm 7174
			rping -c -a b -C 3 -V; touch here$number; wait_for sh -c 'ls here[1-8] | wc -l | grep -qx 8'" &
		runs+=($!)
	done
	for run in "${runs[@]}"; do
		wait "$run"
	done
}

bad_options() {
	says 125 "'--loss <PERCENT>': it could be .*; say 0.01% or 1%" run --loss 0.01 true
	says 125 '65 is not in 1..=64' run --hosts 65 true
	says 125 'possible values: ferroce, c' run --driver siw true
	says 125 '--write nowhere: No such file' run --write nowhere true
	says 125 'cannot write nowhere/x.pcap' run --pcap nowhere/x.pcap true
	says 125 "no host 'c'; there are: a b switch" run on c true
	says 125 "no host 'c'" run wait_for is_listening c 1
	says 1 'waited 1s for: false' run env PATIENCE=1 wait_for false
}

# sandboxed BWRAP-OPTION...: runs `true`.
sandboxed() {
	bwrap --dev-bind / / "$@" "$UNPACKED/bin/ferroce" run true
}

lacks_provider() {
	says 0 'rxe provider is not installed.*sudo apt install ibverbs-providers' sandboxed --tmpfs /etc/libibverbs.d
	says 0 '^$' sandboxed
}

# denying NUMBER: a seccomp filter under which that system call fails with EPERM.
denying() {
	python3 -c 'import struct, sys
program = (0x20, 0, 0, 0), (0x15, 0, 1, int(sys.argv[1])), (6, 0, 0, 0x50001), (6, 0, 0, 0x7FFF0000)
sys.stdout.buffer.write(b"".join(struct.pack("HBBI", *step) for step in program))' "$1"
}

lacks_seccomp() {
	local seccomp=317 personality=135 ptrace=101

	says 125 '^ferroce: the guest cannot install its seccomp filter[^'$'\n'']*$' \
		sandboxed --seccomp 9 9< <(denying "$seccomp")
	# Containers refuse these as a rule.
	sandboxed --seccomp 9 9< <(denying "$personality")
	sandboxed --seccomp 9 9< <(denying "$ptrace")
}

is_documented() {
	local option page

	page=$(sed 's/\\-/-/g' "$UNPACKED/share/man/man1/ferroce.1")
	for option in $("${FERROCE[@]}" run --help | grep -oP '^ +\K--[a-z-]+'); do
		[[ $page == *"$option"* ]] || fail "the manual page lacks $option"
	done
	expect_eq "the version" "$("${FERROCE[@]}" --version)" "ferroce $(version) (guest: Linux $(run uname -r))"
}

# The pages of the manual's index, up to those for developers.
has_every_page() {
	local page pages

	mapfile -t pages < <(sed -n '/Internals/q; s/^   \([a-z-]*\)$/\1/p' "$CHECKOUT/Documentation/index.rst")
	for page in "${pages[@]}"; do
		compgen -G "$UNPACKED/share/man/man?/*$page.?" || fail "there is no manual page for $page"
	done
}

completes() {
	# shellcheck disable=SC2034
	local COMP_WORDS=(ferroce run --li) COMP_CWORD=2

	# shellcheck source=/dev/null
	source "$UNPACKED/share/bash-completion/completions/ferroce"
	_ferroce ferroce --li run
	[[ " ${COMPREPLY[*]} " == *" --like "* ]] || fail "it offers: ${COMPREPLY[*]}"
	grep -q -- --strict "$UNPACKED"/share/zsh/site-functions/_ferroce
	grep -q -- '-l strict' "$UNPACKED"/share/fish/vendor_completions.d/ferroce.fish
}

# with_stream stdin|stderr closed|reset COMMAND...: that stream is a socket whose peer has gone.
with_stream() {
	python3 -c 'import socket, subprocess, sys
ours, theirs = socket.socketpair()
if sys.argv[2] == "reset":
    ours.send(b"the start")
    theirs.send(b"what is never read makes the close a reset")
ours.close()
sys.exit(subprocess.run(sys.argv[3:], **{sys.argv[1]: theirs}).returncode)' "$@"
}

stderr_is_closed() {
	local run=(with_stream stderr closed "${FERROCE[@]}" run)

	expect_status 125 "${run[@]}" --fault nonsense true
	expect_status 125 "${run[@]}" --no-such-option true
	expect_status 127 "${run[@]}" no-such
	expect_status 1 "${run[@]}" --fault 'a drop' true
	expect_status 7 "${run[@]}" sh -c 'exit 7'
	expect_status 7 run_line 'exit 7' 2>&-
}

stdin_fails() {
	says 125 'cannot read standard input: Connection reset' with_stream stdin reset "${FERROCE[@]}" run wc
	run true 0>/dev/null
	run true </
	says 1 'Bad file descriptor' run cat </
}

test_case "it inherits the user, folder, limits, environment and arguments" inherits
test_case "its streams are exact, and apart" streams_are_exact
test_case "a closed pipe ends it" pipe_breaks
test_case "a closed stderr changes no status" stderr_is_closed
test_case "input that cannot be read is not taken for its end" stdin_fails
test_case "its status comes back" statuses
test_case "--timeout ends it" times_out
test_case "signals reach it" signals_reach_it
test_case "a second interrupt ends the guest" second_interrupt_ends_it
test_case "SIGKILL leaves nothing behind" leaves_nothing
test_case "it has a terminal where the caller has" has_a_terminal
test_case "the shell is interactive, and Ctrl-C works" shell_is_interactive
test_case "eight run at once" eight_at_once
test_case "mistakes are named" bad_options
test_case "a missing provider is named" lacks_provider
test_case "a sandbox without seccomp is named" lacks_seccomp
test_case "the manual page has every option" is_documented
test_case "each page of the user's manual is a manual page" has_every_page
test_case "shells complete its options" completes
