# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash disable=SC2034
#
# The commands that cases.py names. Each runs under `set -e` and emits its figures.

# shellcheck source-path=tools/testing/selftests/rdma/lib
{
	source "$RDMA_LIB/changes.sh"
	source "$RDMA_LIB/flow.sh"
	source "$RDMA_LIB/nvme.sh"
}

link_mtu() {
	ip_on a "link set ${NETDEV[a]} mtu $1"
	ip_on b "link set ${NETDEV[b]} mtu $1"
}

# impair_both NETEM-OPTION...: with a queue long enough to drop nothing itself.
impair_both() {
	impair a limit 10000 "$@"
	impair b limit 10000 "$@"
}

# run_perftest PROGRAM ARGUMENT...: siw connects only through rdma_cm.
run_perftest() {
	local program=(stdbuf -oL "$@")

	if [[ $LINK_TYPE == siw ]]; then
		pair cm "$VERBS_PORT" "${program[@]}" -F -R -d "${DEV[b]}" \
			--bind_source_ip "${IP4[b]}" -- \
			"${program[@]}" -F -R -d "${DEV[a]}" "${IP4[b]}"
	else
		perftest 4 "${program[@]}"
	fi
}

# perftest_result AWK-EXPRESSION [LOG]: over the fields of perftest's result.
perftest_result() {
	awk "/#bytes/ { found = 1 } found && /^ *[0-9]+[ \t]/ { print $1; exit }" "${2:-$CLIENT_LOG}"
}

# stream PROGRAM SIZE ARGUMENT...
stream() {
	watched '#bytes' run_perftest "$1" -s "$2" -D "$DURATION" -f 0 "${@:3}"
}

# shellcheck disable=SC2016
{
	MIB_PER_SECOND='$4'
	KILO_MESSAGES='$5 * 1000'
	MEDIAN_LATENCY='$5'
	TAIL_LATENCY='$8'
}

bandwidth() {
	stream "$@"
	emit "$(perftest_result "$MIB_PER_SECOND")"
}

message_rate() {
	stream "$@"
	emit "$(perftest_result "$KILO_MESSAGES")"
}

# A fixed amount of work: among so many QPs, completions come in bursts that a
# window of time would cut at random.
many_qps() {
	PATIENCE=180 watched '#bytes' run_perftest ib_write_bw -s 65536 -m 1024 -q "$1" -n 5 -t 2 -N |
		grep -vE 'address:|GID:'
	emit "$(perftest_result "$MIB_PER_SECOND")"
}

latency() {
	local iterations=2000

	[[ -z $PROFILING ]] || iterations=20000
	watched '#bytes' run_perftest "$1" -s 8 -n "$iterations"
	emit "$(perftest_result "$MEDIAN_LATENCY")"
}

# in_background NUMBER COMMAND...: a pair with a port and logs of its own.
in_background() {
	: >"/tmp/client$1.log"
	VERBS_PORT=$((VERBS_PORT + $1)) SERVER_LOG=/tmp/server$1.log CLIENT_LOG=/tmp/client$1.log \
		"${@:2}" &
	defer kill_tree $!
}

# The small messages wait for events: three spinning programs on two CPUs would
# measure the scheduler.
latency_beside_bulk() {
	in_background 1 run_perftest ib_write_bw -s 65536 -m 1024 -D 55
	local bulk=$!
	wait_for grep -q '#bytes' /tmp/client1.log
	# perftest calibrates its clock after the run, and gives no time if it is preempted then.
	for _ in {1..5}; do
		run_perftest ib_send_lat -s 8 -n 200 --events
		[[ $(perftest_result "$MEDIAN_LATENCY") == inf ]] || break
	done
	kill -0 "$bulk" || fail "the bulk flow ended first"
	emit "$(perftest_result "$MEDIAN_LATENCY")"
	emit "$(perftest_result "$TAIL_LATENCY")"
}

# Three hosts write to b through a port of 40 Mbit/s that queues 32 KiB.
fairness() {
	local megabits=40 senders=() number=0 host pid

	on switch tc qdisc replace dev port_veth_b root tbf rate "${megabits}mbit" burst 16k limit 32k
	for host in a c d; do
		CLIENT=$host in_background $((++number)) \
			run_perftest ib_write_bw -s 65536 -m 1024 -t 16 -D 14 -f 3
		senders+=($!)
	done
	for pid in "${senders[@]}"; do
		wait "$pid"
	done
	for number in 1 2 3; do
		perftest_result "$MIB_PER_SECOND" "/tmp/client$number.log"
	done | sort -n >/tmp/shares
	emit "$(awk 'NR == 1 { least = $1 } END { print 100 * least / $1 }' /tmp/shares)"
	emit "$(awk -v port="$megabits" '{ sum += $1 * 8.388608 } END { print 100 * sum / port }' \
		/tmp/shares)"
}

# tcp_stream SIZE DIVISOR IPERF-OPTION...: emits the bytes a second over DIVISOR.
tcp_stream() {
	watched 'connected to' pair tcp 5201 iperf3 --server --one-off --interval 0 -- \
		stdbuf -oL iperf3 --client "${IP4[b]}" --time "$DURATION" --length "$1" --format K \
		--interval 0 "${@:3}"
	emit "$(awk -v by="$2" '/receiver/ { print $7 * 1024 / by }' "$CLIENT_LOG")"
}

tcp_bandwidth() {
	tcp_stream "$1" 1048576
}

tcp_message_rate() {
	tcp_stream "$1" $((1000 * $1)) --no-delay
}

tcp_latency() {
	pair tcp 19765 qperf -- qperf "${IP4[b]}" --msg_size 8 --time 2 --unify_units tcp_lat quit
	emit "$(awk '/latency/ { print $3 / 1000 }' "$CLIENT_LOG")"
}

# fio_job PATTERN SIZE JQ-EXPRESSION
fio_job() {
	fio --name=job --filename="$NVME_DISK" --rw="$1" --bs="$2" --ioengine=io_uring --direct=1 \
		--size=16m --iodepth=16 --time_based --runtime="$DURATION" \
		--output-format=json >/tmp/fio.json
	emit "$(jq ".jobs[0] | $3" /tmp/fio.json)"
}

# storage rdma|tcp
storage() {
	nvme_export "$1"
	nvme_connect "$1"
	fio_job write 128k '.write.bw / 1024'
	fio_job read 128k '.read.bw / 1024'
	# A profile is of the last job.
	${PROFILING:+watched '^'} fio_job randread 4k '.read.iops / 1000'
}

# stall CHANGE: the longest wait for a completion in a flow that lives through it.
stall() {
	start_flow --timeout 14 --retry 7 "$RDMA_A" "$RDMA_B"
	"$1"
	PATIENCE=15 expect_flow_to_go_on
	emit "$(grep -oP 'longest_stall_ms=\K[0-9]+' "$FLOW_LOG")"
}

copy_and_checksum() {
	emit "$("$OUTPUT/limit")"
}

memory() {
	emit "$(footprint contexts 2000)"
	emit "$(footprint qps 1000)"
}
