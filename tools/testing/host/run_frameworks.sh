#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# shellcheck source-path=SCRIPTDIR disable=SC2016
#
# The wheel, and tests of pytest, cargo and CTest on hosts of their own. The recipes are the manual's.

source "$(dirname "$0")/lib/cases.sh"
source "$(dirname "$0")/lib/tree.sh"

install_wheel() {
	make -C "$CHECKOUT" dist-command dist-wheel
	in_tree python3 -m venv --system-site-packages --without-pip venv
	in_tree venv/bin/python -m pip install --quiet --no-index --find-links /ferroce/build ferroce
	in_tree cc -g -o mistakes /ferroce/tools/testing/host/lib/mistakes.c -libverbs -lrdmacm
}

# example PAGE FIRST-LINE: the manual's indented block that starts so.
example() {
	awk -v first="    $2" 'index($0, first) == 1 { is_in = 1 } is_in && /^[^ ]/ { exit }
		is_in { print substr($0, 5) }' "$CHECKOUT/Documentation/$1.rst" | grep .
}

# plugin TEST: one of lib/test_plugin.py.
plugin() {
	in_tree env MISTAKES=/mnt/mistakes venv/bin/python -m pytest -q -p pytester -p no:cacheprovider \
		"/ferroce/tools/testing/host/lib/test_plugin.py::$1"
}

manuals_pytest() {
	example pytest 'import pytest' >"$SCRATCH/test_ping.py"
	prints '1 passed' in_tree venv/bin/python -m pytest test_ping.py
}

make_crate() {
	mkdir -p "$SCRATCH"/crate/{.cargo,src}
	printf '%s\n' '[package]' 'name = "user"' 'version = "0.1.0"' 'edition = "2021"' >"$SCRATCH/crate/Cargo.toml"
	example recipes '[target.' >"$SCRATCH/crate/.cargo/config.toml"
	cp "$HOST_LIB/own_hosts.rs" "$SCRATCH/crate/src/lib.rs"
}

cargo_test() {
	local cargo=(in_tree env -C crate PATH=/mnt/venv/bin:/usr/bin CARGO_TARGET_DIR=target cargo test --lib)

	prints '1 passed' "${cargo[@]}" first
	says 1 'strict: region-deregistered' "${cargo[@]}" mistaken
}

# Debian has no package of it, so this is the machine's own.
nextest() {
	cargo nextest --version || skip "this machine has no cargo-nextest"
	cd "$SCRATCH/crate"
	export PATH=$CHECKOUT/build/dist/bin:$PATH CARGO_TARGET_DIR=nextest
	"$VM/setup" host-rdma
	cp "$HOST_LIB"/{mistakes.c,local_qp.h,scenario.h} .
	cc -g -o ../mistakes mistakes.c -libverbs -lrdmacm
	says 100 'region-deregistered.*3 tests run: 2 passed, 1 failed' cargo nextest run --color never --no-fail-fast
}

ctest_launches() {
	mkdir "$SCRATCH/cmake"
	cat >"$SCRATCH/cmake/CMakeLists.txt" <<-END
		cmake_minimum_required(VERSION 3.29)
		project(user C)
		enable_testing()
		$(example recipes 'find_program(')
		add_executable(mistakes /ferroce/tools/testing/host/lib/mistakes.c)
		target_link_libraries(mistakes ibverbs rdmacm)
		add_test(NAME right COMMAND mistakes deregistered right)
		add_test(NAME wrong COMMAND mistakes deregistered wrong)
	END
	in_tree env PATH=/mnt/venv/bin:/usr/bin sh -ec 'cmake -S cmake -B cmake/build && cmake --build cmake/build'
	expect_status 8 in_tree ctest --test-dir cmake/build --output-on-failure >"$SCRATCH/ctest"
	prints 'right \.+ +Passed.*wrong \.+\*+Failed.*strict: region-deregistered' cat "$SCRATCH/ctest"
}

step "the wheel is made and installed" install_wheel
mapfile -t names < <(grep -oP '^def \Ktest_\w+' "$HOST_LIB/test_plugin.py")
for name in "${names[@]}"; do
	test_case "pytest: $(tr _ ' ' <<<"${name#test_}")" plugin "$name"
done
test_case "pytest: the manual's example passes" manuals_pytest
make_crate
test_case "cargo test runs under it" cargo_test
test_case "CTest launches each test with it" ctest_launches
test_case "nextest gives each test its own hosts" nextest
