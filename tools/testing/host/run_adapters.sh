#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# shellcheck source-path=SCRIPTDIR disable=SC2016
#
# `--like` and `--memlock`. The probes are in lib/limits.c. The results that they must have are
# written out here, from the adapters' own drivers, and are not read from the profiles.

source "$(dirname "$0")/lib/cases.sh"
source "$(dirname "$0")/lib/lines.sh"
source "$(dirname "$0")/lib/tarball.sh"

LOC_LEN_ERR=status1
RETRY_EXC_ERR=status12
UNSUPPORTED=EOPNOTSUPP
GIB=$((1 << 30))

# gives OPTION... <<<'PROBE=VALUE RESULT ...'
gives() {
	local words

	read -rd '' -a words || true
	printf '%s %s\n' "${words[@]}" >expected
	mapfile -t words < <(cut -d' ' -f1 expected)
	run "$@" ./limits "${words[@]}" | diff expected -
}

# up_to PROBE LIMIT: the limit passes, and one more does not.
up_to() {
	echo "$1=$2 ok $1=$(($2 + 1)) EINVAL"
}

# lacks PROBE...: the device says so, and refuses it.
lacks() {
	local probe

	for probe; do
		echo "$probe=ask absent $probe=1 $UNSUPPORTED"
	done
}

asks() {
	printf '%s=ask ok\n' "$@"
}

COMMON=$(asks send_wr receive_wr send_sge receive_sge read_sge cqe rd_atomic dest_rd_atomic gid)
NO_ATOMICS="atomic=ask absent atomic=1 EINVAL $(lacks extended_atomic)"

connectx() {
	gives --like connectx <<-END
		$COMMON $(asks srq_wr srq_sge window odp multicast atomic extended_atomic message)
		$(up_to send_wr 8192; up_to wide_send_wr 2978; up_to receive_wr 32768; up_to cqe 4194303)
		$(up_to send_sge 30; up_to receive_sge 32; up_to inline_data 828; up_to ud_inline 956)
		$(up_to rd_atomic 16; up_to dest_rd_atomic 16; up_to srq_wr 32767; up_to srq_sge 31)
		message=$((GIB + 1)) $LOC_LEN_ERR srq_resize=ask absent srq_resize=9 EINVAL
		uc=1 ok region=0 ok gid=3 ok gid=5 ok
	END
}

e810() {
	gives --like e810 <<-END
		$COMMON $(asks wide_send_wr multicast message)
		$(up_to send_wr 16255; up_to wide_send_wr 4063; up_to receive_wr 32767; up_to cqe 1048575)
		$(up_to send_sge 13; up_to receive_sge 13; up_to inline_data 101; up_to ud_inline 101)
		$(up_to dest_rd_atomic 127; lacks srq_wr window odp) $NO_ATOMICS
		message=$((2 * GIB)) $LOC_LEN_ERR uc=1 $UNSUPPORTED region=0 EINVAL gid=1 ok
	END
}

broadcom() {
	gives --like broadcom <<-END
		$COMMON $(asks wide_send_wr srq_wr srq_sge atomic)
		$(up_to send_wr 4351; up_to receive_wr 4351; up_to cqe 1048575; up_to dest_rd_atomic 126)
		$(up_to send_sge 6; up_to receive_sge 6; up_to inline_data 96; up_to ud_inline 96)
		$(lacks window odp multicast) srq_resize=9 EINVAL rd_atomic=255 ok
		message=$((GIB + 1)) $LOC_LEN_ERR uc=1 $UNSUPPORTED gid=3 ok
	END
}

erdma() {
	gives --like erdma <<-END
		$COMMON $(asks wide_send_wr atomic)
		$(up_to send_wr 8192; up_to receive_wr 8192; up_to inline_data 96)
		$(up_to send_sge 6; up_to receive_sge 1; up_to read_sge 1; lacks srq_wr window odp multicast)
		rd_atomic=255 ok dest_rd_atomic=255 ok uc=1 $UNSUPPORTED ud_inline=0 $UNSUPPORTED
		region=0 EINVAL gid=1 ok gid=2 EINVAL
	END
}

lowest() {
	gives --like lowest <<-END
		$COMMON $(asks wide_send_wr)
		$(up_to send_wr 4063; up_to receive_wr 4063; up_to cqe 1048575; up_to inline_data 96)
		$(up_to send_sge 6; up_to receive_sge 1; up_to read_sge 1; up_to rd_atomic 16)
		$(up_to dest_rd_atomic 16; lacks srq_wr window odp multicast) $NO_ATOMICS
		message=$((GIB + 1)) $LOC_LEN_ERR uc=1 $UNSUPPORTED ud_inline=0 $UNSUPPORTED region=0 EINVAL
	END
}

no_profile() {
	gives <<-END
		$COMMON $(asks window odp atomic srq_resize; up_to inline_data 512; up_to send_sge 32)
		rd_atomic=128 ok region=0 ok uc=1 ok
	END
}

# is_explained ADAPTER PROBE REASON MARK: once, and with its line.
is_explained() {
	says 0 "$3$LINE$NL +(called|posted) at +[a-z_]+ +$(at "$4" limits.c)" run --strict --like "$1" ./limits "$2"
	expect_eq "the times that it is shown" "$(grep -cE "$3" "$SCRATCH/said")" 1
}

refusals_are_explained() {
	is_explained e810 inline_data=220 "max_inline_data is 220, but e810's limit is 101" connected_qp
	is_explained broadcom send_sge=16 "max_send_sge is 16, but broadcom's max_sge is 6" create_qp
	is_explained connectx send_wr=16384 "connectx's send_queue_bytes hold 8192 requests of 256 bytes" create_qp
	is_explained connectx rd_atomic=126 "is 126, but connectx's max_qp_init_rd_atom is 16" modify_qp
	is_explained connectx message=$((GIB + 1)) "but connectx's max_msg_sz is $GIB" post
	is_explained e810 atomic=1 "e810 has no atomic operations" atomic
	is_explained erdma read_sge=2 "num_sge is 2, but erdma's max_sge_rd is 1" post
	is_explained erdma region=0 "erdma has no empty regions" region
}

roce_v1_is_reported() {
	says 1 "strict: roce-v1: $LINE$NL    sgid_index 2 is an entry for RoCE v1.$NL +QP modified at +connect_a +$(
		at modify_qp limits.c)" run --strict --like connectx ./limits gid=2
	says 0 '^$' run --strict --like connectx ./limits gid=3
	says 1 "roce-v1: $LINE UD QP" run_line --strict --like broadcom \
		'on b ibv_ud_pingpong -g 2 -n 5 -s 64 & wait_for is_listening b 18515; ibv_ud_pingpong -g 2 -n 5 -s 64 b'
}

retries_are_counted() {
	local last='a drop nth=8' middle='a drop nth=3' fault

	for fault in "$last" "$middle"; do
		gives --fault "$fault" <<<"retries=0 ok"
		gives --fault "$fault" --like e810 <<<"retries=0 $RETRY_EXC_ERR"
		gives --fault "$fault" --like e810 <<<"retries=7 ok"
	done
}

# Eight waits of 67 ms are 537 ms. Ferroce's own least timeout makes them 2,147 ms.
timeouts_are_the_specifications() {
	says 0 "after 7 retries in ([0-9]+) ms" run --strict --like e810 --loss 100% ./limits timeout=14
	((BASH_REMATCH[1] >= 536 && BASH_REMATCH[1] < 2147)) || fail "it took ${BASH_REMATCH[1]} ms"
}

mixed_pair() {
	run_line --strict --like connectx --like B=e810 '
		ibv_devinfo -v | grep -E "max_qp_rd_atom:\s+16$"
		on b ibv_devinfo -v | grep -E "max_qp_rd_atom:\s+127$"
		on b rping -s -V -C 3 & wait_for is_listening b 7174; rping -c -a b -V -C 3; wait $!'
}

own_files() {
	printf 'max_sge = 4\r\nmax_pd = 16 # few\r\n' >'my card, small.toml'
	gives --like 'a=my card, small.toml' <<<"$(up_to receive_sge 4) pds=8 ok pds=8 ENOMEM"
	says 0 "my-card,-small's max_pd is 16, and all are in use" run --strict --like my*.toml ./limits pds=16
	run --like broadcom ibv_devinfo -v | "${FERROCE[@]}" profile >made.toml
	gives --like made.toml <<<"$(up_to send_sge 6; up_to inline_data 96; up_to send_wr 4351; lacks window) gid=3 ok"
	"${FERROCE[@]}" profile --show E810 >shown.toml
	gives --like shown.toml <<<"$(up_to inline_data 101)"
}

bad_choices() {
	says 125 "there are: connectx, e810, broadcom, erdma, lowest" run --like mlx4 true
	says 125 "there is no host 'c'; there are: a b" run --like c=e810 true
	says 125 "needs Ferroce's own driver" run --like e810 --driver c true
	echo 'max_sge = 64' >large.toml
	says 125 "large.toml: max_sge is '64', but must be a number from 1 to 32" run --like large.toml true
	run ibv_devinfo -v >devinfo
	says 125 'make a profile of it with `ferroce profile`' run --like devinfo true
}

memlock() {
	local user

	for user in --root --private-tmp; do
		gives "$user" --memlock '64 kb' <<<"region=61440 ok region=4096 ok region=1 ENOMEM"
	done
	gives --memlock 0 <<<"region=1 EPERM"
	gives --like lowest <<<"region=$((GIB / 8)) ok"
	run_line --memlock 8M 'test "$(on b sh -c "ulimit -l")" = 8192 && ! ulimit -l unlimited'
	says 0 "it would pin 12 KiB beside the 60 that are pinned, but .ulimit -l. is 64" \
		run --strict --memlock 64K ./limits region=61440 region=12000
	says 125 "needs a unit" run --memlock 64 true
}

step "the probes are compiled" compile limits
for adapter in connectx e810 broadcom erdma lowest; do
	test_case "each limit of $adapter" "$adapter"
done
test_case "Ferroce's own limits" no_profile
test_case "a refusal names the limit, the adapter and what would pass" refusals_are_explained
test_case "a GID of RoCE v1 is reported" roce_v1_is_reported
test_case "an adapter's QP with no retries fails at its first loss" retries_are_counted
test_case "an adapter's QP times out as its timeout says" timeouts_are_the_specifications
test_case "a mixed pair" mixed_pair
test_case "a user's own profiles" own_files
test_case "bad choices are refused before the guest boots" bad_choices
test_case "--memlock" memlock
