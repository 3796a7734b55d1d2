# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash disable=SC2034
#
# The guest's half of the benchmark: prepares each sample of a plan, and
# records it. The measurements themselves are in workloads.sh.

OUTPUT=/ferroce/build/bench
# Seconds of traffic in a sample.
DURATION=3
PROFILING=''
STAGE=''

# shellcheck source=tools/testing/bench/workloads.sh
source /ferroce/tools/testing/bench/workloads.sh

printf '%s\t%s\n' kernel "$(uname -r)" accelerator "$ACCELERATOR" cpus "$(nproc)" \
	>"$OUTPUT/guest.tsv"

# Programs get the library that `ferroce run` gives them.
if [[ $ACCELERATOR == native ]]; then
	provider=$(basename /usr/lib/*/libibverbs/librxe-rdmav*.so)
	ln -s /ferroce/build/dist/lib/ferroce/libferroce.so "/tmp/libferroce-${provider#*-}"
	export RDMAV_DRIVERS=rxe:/tmp/libferroce
fi

start_profiling() {
	PROFILING=yes DURATION=6
}

# tell_perf enable|disable|ping|stop
tell_perf() {
	echo "$1" >/tmp/perf.control
	read -rt "$PATIENCE" _ <>/tmp/perf.ack
}

# perf takes many seconds to start, so it starts early and idle.
start_perf() {
	mkfifo /tmp/perf.{control,ack}
	perf record --quiet --all-cpus -g --event cpu-clock --freq 499 --no-buildid \
		--no-bpf-event --synth=no --delay=-1 --control fifo:/tmp/perf.control,/tmp/perf.ack \
		--output /tmp/perf.data &
	defer stop_perf $!
	tell_perf ping
}

stop_perf() {
	tell_perf stop && wait "$1" && cat /proc/kallsyms >"$OUTPUT/kallsyms" &&
		cp /tmp/perf.data "$OUTPUT" && rm /tmp/perf.*
}

# make_network NAME
make_network() {
	case $1 in
	# The C driver of Linux 6.12 knows no other namespace.
	veth) if [[ $SERIES == 6.12 ]]; then first_namespace_hosts; else two_hosts; fi ;;
	virtio) two_hosts ;;
	switched) switched_hosts a b ;;
	bridge) bridged_hosts a b ;;
	incast) bridged_hosts a b c d ;;
	*) "$1_hosts" ;;
	esac
}

# use_rxe ferroce|c [MODULE]
use_rxe() {
	LINK_TYPE=rxe PEER=${PEER:+$1}
	in_each_guest select_driver "$@" && in_each_guest load_driver &&
		{ [[ $1 == c ]] || in_each_guest check_module "$2"; }
}

# enter_network NETWORK CONTENDER: TCP is given siw's devices, which stay idle.
enter_network() {
	case $2 in
	ferroce) use_rxe ferroce "$MODULE" ;;
	base) use_rxe ferroce "$OUTPUT/base.ko" ;;
	c) use_rxe c ;;
	*) LINK_TYPE=siw && in_each_guest modprobe siw ;;
	esac && make_network "$1"
}

leave_network() {
	run_deferred &>>"$OUTPUT/output.log"
	STAGE=''
}

# emit VALUE: the next figure of the case.
emit() {
	[[ $1 =~ ^-?[0-9.]+(e[-+][0-9]+)?$ ]] || fail "'$1' is no figure" || return
	echo -n "$1 " >>/tmp/figures
}

# The ticks that all CPUs have spent in the kernel, and the time in ticks.
read_ticks() {
	local system irq softirq uptime

	read -r _ _ _ system _ _ irq softirq _ </proc/stat
	read -r uptime _ </proc/uptime
	TICKS=$((system + irq + softirq)) NOW=$((10#${uptime/./}))
}

# watch_cpus REGEX: once the client has printed REGEX, notes how many CPUs the
# kernel keeps busy, or profiles them. It forks little, so as not to be seen.
watch_cpus() {
	local ticks start

	exec 3<> <(:)
	until [[ $(<"$CLIENT_LOG") =~ $1 ]]; do
		read -rt 0.1 -u 3 || true
	done
	read -rt 0.4 -u 3 || true
	[[ -z $PROFILING ]] || tell_perf enable
	read_ticks
	ticks=$TICKS start=$NOW
	read -rt $((DURATION - 1)) -u 3 || true
	read_ticks
	[[ -z $PROFILING ]] || tell_perf disable
	echo "$((1000 * (TICKS - ticks) / (NOW - start)))e-3" >/tmp/cpus
}

# watched REGEX COMMAND...: runs a client and server under watch_cpus.
watched() {
	: >"$CLIENT_LOG"
	watch_cpus "$1" &
	defer kill_tree $!
	"${@:2}"
}

# sample NETWORK CONTENDER ROUND CASE COMMAND: a failure is a sample with no figure.
sample() {
	local status figures

	echo "=== $4, $2, round $3" >>"$OUTPUT/output.log"
	if [[ $STAGE != "$1 $2" ]]; then
		leave_network
		enter_network "$1" "$2" &>>"$OUTPUT/output.log" && STAGE="$1 $2"
	fi
	: >/tmp/figures
	: >/tmp/cpus
	(
		set -eo pipefail
		forget_deferred
		trap run_deferred EXIT
		[[ $STAGE ]]
		[[ -z $PROFILING ]] || start_perf
		eval "$5"
	) &>/tmp/sample.log
	status=$?
	{
		cat /tmp/sample.log
		[[ $LINK_TYPE != rxe ]] || on a rdma statistic show link
		check_kernel_log || status=1
	} &>>"$OUTPUT/output.log"

	figures=$(</tmp/figures)
	if ((status)); then
		figures=''
		leave_network
	fi
	printf '%s\t%s\t%s\t%s\t%s\n' "$4" "$2" "$3" "$figures" "$(</tmp/cpus)" >>"$OUTPUT/samples.tsv"
	printf '%-24s %-8s %s\n' "$4" "$2" "${figures:-failed: see build/bench/output.log}" >&2
}
