#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# shellcheck source-path=SCRIPTDIR disable=SC2016
#
# Under `ferroce run` a program's files are the caller's, and nothing that it wrote vanishes.

source "$(dirname "$0")/lib/cases.sh"
source "$(dirname "$0")/lib/tarball.sh"

PYTHON=/usr/bin/python3
# It maps the file argv[1], writes to that, says so, and lives for argv[2] seconds.
MAPS_A_FILE='import mmap, signal, sys, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
file = open(sys.argv[1], "w+b")
file.truncate(1 << 20)
mapping = mmap.mmap(file.fileno(), 0)
mapping[:] = b"x" * len(mapping)
open("started", "w")
time.sleep(int(sys.argv[2]))'

writes_where_it_may() {
	mkdir -m 777 ../granted
	run_line --private-tmp --write ../granted 'echo here >mine; echo there >../granted/file
		touch /dev/shm/ferroce-test; ! touch /usr/ferroce-test 2>/dev/null'
	expect_eq "the files" "$(cat mine ../granted/file)" $'here\nthere'
	[[ ! -e /dev/shm/ferroce-test ]]
	expect_eq "the root's mode" "$(run_line 'awk "\$2 == \"/\" { print \$4 }" /proc/mounts | tail -1 | cut -c1-2')" ro
	expect_eq /run "$(run_line 'ls /run | grep -vx user | xargs')" "ferroce netns"
}

# shared_folder PARENT: makes $FOLDER there, until the case ends.
shared_folder() {
	FOLDER=$(mktemp -d -p "$1")
	chmod 777 "$FOLDER"
	defer rm -rf "$FOLDER"
	trap run_deferred EXIT
}

temporary_files_are_kept() {
	local parent

	forget_deferred
	for parent in /tmp /var/tmp /dev/shm; do
		shared_folder "$parent"
		[[ $parent != /dev/shm ]] || export TMPDIR=$FOLDER
		run_line "echo kept >$FOLDER/file; on b cp $FOLDER/file $FOLDER/copy"
		expect_eq "the files in $parent" "$(cat "$FOLDER"/{file,copy})" $'kept\nkept'
	done
}

private_folders_are_empty() {
	mkdir -m 777 temporary
	touch temporary/outside
	TMPDIR=$PWD/temporary run_line --private-tmp 'test -z "$(ls -A "$TMPDIR")$(ls -A /var/tmp)"
		touch "$TMPDIR/inside" /tmp/ferroce-test /var/tmp/ferroce-test'
	expect_eq "the caller's folder" "$(ls temporary)" outside
	[[ ! -e /tmp/ferroce-test && ! -e /var/tmp/ferroce-test ]]
}

# works_in PARENT
works_in() {
	forget_deferred
	shared_folder "$1"
	cd "$FOLDER"
	run_line 'echo a >one; on b sh -c "echo b >$PWD/two"'
	expect_eq "the files" "$(cat one two)" $'a\nb'
}

behaves_as_outside() {
	cp "$CHECKOUT/tools/testing/machine/files.py" .
	"${AS_USER[@]}" "$PYTHON" files.py >outside
	run "$PYTHON" files.py | diff outside -
	grep -q 'unlinked_file_works: .*kept' outside
}

appends_beside_others() {
	local append='for n in $(seq 1000); do echo "$0 $n"; done >>log' first second

	install -m 666 /dev/null log
	run sh -c "$append" first &
	first=$!
	run sh -c "$append" second &
	second=$!
	wait_for test -s log
	sh -c "$append" caller
	wait "$first" "$second"
	expect_eq "the different lines" "$(sort -u log | grep -cxE '(first|second|caller) [0-9]+')" 3000
}

sees_changes_from_outside() {
	echo one >growing
	echo old >replaced
	run_line 'exec 3<growing 4<replaced; cat <&3; cat replaced; touch opened; wait_for test -e changed
		cat <&3; cat replaced; cat <&4' >seen &
	wait_for test -e opened
	echo two >>growing
	echo new >next
	mv next replaced
	touch changed
	wait $!
	expect_eq "what it saw" "$(xargs <seen)" "one old two new old"
}

locks_hold_outside() {
	local range='import fcntl; fcntl.lockf(open("lock", "w"), fcntl.LOCK_EX | fcntl.LOCK_NB, 1, 5)'

	install -m 666 /dev/null lock
	expect_status 1 flock lock "${FERROCE[@]}" run flock -n lock true
	run flock lock "$PYTHON" -c 'import fcntl, os
file = open("lock", "w")
fcntl.lockf(file, fcntl.LOCK_EX, 10)
os.system("touch locked; wait_for test -e tried")' &
	wait_for test -e locked
	expect_status 1 flock -n lock true
	says 1 BlockingIOError "$PYTHON" -c "$range"
	touch tried
	run flock lock true
	wait $!
}

is_saved() {
	[[ $(tr -cd x <mapped | wc -c) == $((1 << 20)) ]]
}

mapping_is_saved() {
	rm -f mapped
	run "$PYTHON" -c "$MAPS_A_FILE" mapped 0
	is_saved
}

# mapping_outlives SIGNAL STATUS
mapping_outlives() {
	rm -f mapped started
	"${FERROCE[@]}" run "$PYTHON" -c "$MAPS_A_FILE" mapped 1000 &
	wait_for test -e started
	while kill "-$1" $! 2>/dev/null && ! has_ended $!; do sleep 0.5; done
	expect_status "$2" wait $!
	wait_for is_saved
}

failed_write_back_is_named() {
	says 125 'cannot save .* mapped file: No space left' \
		bwrap --dev-bind / / --size 65536 --tmpfs /var/tmp \
		"$UNPACKED/bin/ferroce" run "$PYTHON" -c "$MAPS_A_FILE" /var/tmp/mapped 0
}

keeps_no_descriptors() {
	mkdir many
	seq 1000 | split -l 1 -a 3 - many/
	ulimit -n 200
	expect_eq "the lines" "$(run_line 'cat many/* | wc -l')" 1000
}

test_case "it writes only where it may" writes_where_it_may
test_case "temporary files reach the machine" temporary_files_are_kept
test_case "--private-tmp gives empty folders" private_folders_are_empty
test_case "the current folder can be in /dev/shm" works_in /dev/shm
test_case "files behave as they do outside" behaves_as_outside
test_case "it appends beside another guest and the caller" appends_beside_others
test_case "it sees what the caller changes meanwhile" sees_changes_from_outside
test_case "its locks and the caller's exclude each other" locks_hold_outside
test_case "what it writes through a mapping is saved" mapping_is_saved
test_case "also after a second SIGTERM" mapping_outlives TERM 143
test_case "also when the command is killed" mapping_outlives KILL 137
test_case "a write-back that fails is status 125" failed_write_back_is_named
test_case "a file that was read keeps no descriptor" keeps_no_descriptors
