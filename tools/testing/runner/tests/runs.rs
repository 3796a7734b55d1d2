// SPDX-License-Identifier: GPL-2.0

//! Runs the runner in a made-up checkout, whose guests are shells.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Stands for `boot` and `run_in_guest`. The tests are sourced, so `exit` ends the guest.
const BOOT: &str = r#"
echo "$FERROCE_KERNEL $*" | sed 's, env .*/run_in_guest,,' >>boots
for test in $(echo "$*" | sed 's,.*/run_in_guest,,'); do
    . "tools/testing/selftests/rdma/${test%:*}.sh"
done"#;
const PASSES: &str = "echo '  ok 1 case'; echo 'ok 1 test # 0 s'";

/// A script cannot be started while another thread's child has it open for writing.
static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());

struct Checkout {
    root: PathBuf,
    _turn: MutexGuard<'static, ()>,
}

struct Run {
    has_succeeded: bool,
    output: String,
    errors: String,
}

impl Run {
    fn total(&self) -> &str {
        self.output.lines().last().unwrap()
    }
}

impl Checkout {
    fn new() -> Self {
        let checkout = Self {
            _turn: ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner),
            root: std::env::temp_dir().join(format!("runner-{}", std::process::id())),
        };
        fs::create_dir_all(checkout.root.join("build")).unwrap();
        checkout.write("vm/boot", BOOT);
        checkout
    }

    fn write(&self, path: &str, script: &str) {
        let path = self.root.join("tools/testing").join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, format!("#!/bin/sh\n{script}\n")).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
    }

    fn add_guest_test(&self, name: &str, script: &str) {
        self.write(&format!("selftests/rdma/{name}.sh"), script);
    }

    fn read(&self, path: &str) -> String {
        fs::read_to_string(self.root.join(path)).unwrap()
    }

    fn run(&self, kernel: &str, arguments: &str) -> Run {
        let output = Command::new(env!("CARGO_BIN_EXE_runner"))
            .current_dir(&self.root)
            .args(["--checkout", ".", "--slowdown", "2", "--kernel", kernel])
            .args(arguments.split_whitespace())
            .output()
            .unwrap();
        Run {
            has_succeeded: output.status.success(),
            output: String::from_utf8(output.stdout).unwrap(),
            errors: String::from_utf8(output.stderr).unwrap(),
        }
    }

    fn list(&self, kernel: &str, arguments: &str) -> String {
        let run = self.run(kernel, &format!("--list {arguments}"));
        run.output.trim().replace('\n', " ")
    }
}

impl Drop for Checkout {
    fn drop(&mut self) {
        fs::remove_dir_all(&self.root).unwrap();
    }
}

#[test]
fn properties_choose_the_tests_and_their_guests() {
    let checkout = Checkout::new();
    checkout.write("host/quick.sh", "");
    checkout.write("host/long.sh", "# Slow: why");
    checkout.add_guest_test("lib", "");
    checkout.add_guest_test("plain", "");
    checkout.add_guest_test("basic", "# Core: why");
    checkout.add_guest_test("heavy", "# Slow in QEMU: why");
    checkout.add_guest_test("disk", "# QEMU only: why");
    checkout.add_guest_test("pair", "# Slow: why\n# Peer: c");

    assert_eq!(
        checkout.list("stock", "--both-guests"),
        "cargo quick native:heavy native:plain basic disk"
    );
    assert_eq!(
        checkout.list("stock", "--both-guests --all"),
        "cargo long quick native:basic native:heavy native:plain basic disk heavy plain pair"
    );
    assert_eq!(checkout.list("stock", ""), "cargo quick basic disk plain");
    assert_eq!(checkout.list("stock", "--driver c"), "basic disk plain");
    assert_eq!(checkout.list("stock", "--other-series"), "basic disk plain");
    assert_eq!(checkout.list("native", ""), "disk basic heavy plain");
    assert_eq!(
        checkout.list("stock", "pair core long.sh"),
        "long basic pair"
    );
}

#[test]
fn tests_share_boots() {
    let checkout = Checkout::new();
    checkout.add_guest_test("a", PASSES);
    checkout.add_guest_test("b", &format!("# Timeout: 5\n{PASSES}"));
    checkout.add_guest_test("pair", &format!("# Peer: c\n{PASSES}"));

    let run = checkout.run("stock", "a pair native:a b");
    assert!(run.has_succeeded);
    assert_eq!(run.total(), "4 passed, 0 failed");
    assert_eq!(
        checkout.read("boots"),
        "native -d ferroce -p  -t 610 a:600\n\
         stock -d ferroce -p  -t 630 a:600 b:10\n\
         stock -d ferroce -p c -t 610 pair:600\n"
    );
}

#[test]
fn a_crash_or_a_hang_fails_one_test_and_the_rest_get_a_new_guest() {
    let checkout = Checkout::new();
    checkout.add_guest_test("good", PASSES);
    checkout.add_guest_test("crash", "echo '  ok 1 before'; exit 125");
    checkout.add_guest_test("hang", "echo 'not ok 1 hang # TIMEOUT 600 s'; exit 1");

    let run = checkout.run("stock", "good crash hang good");
    assert!(!run.has_succeeded);
    assert_eq!(run.total(), "3 passed, 2 failed");
    assert_eq!(checkout.read("boots").lines().count(), 3);
    assert_eq!(
        checkout.read("build/results.ktap"),
        "KTAP version 1\n1..4\n  ok 1 case\nok 1 good # 0 s\n  ok 1 before\n\
         not ok 2 crash # the guest crashed or hung\nnot ok 3 hang # TIMEOUT 600 s\n  \
         ok 1 case\nok 4 good # 0 s\n"
    );
}

#[test]
fn a_crash_after_the_last_result_is_a_failure() {
    let checkout = Checkout::new();
    checkout.add_guest_test("late", &format!("{PASSES}; exit 125"));
    assert_eq!(checkout.run("stock", "late").total(), "1 passed, 1 failed");
}

#[test]
fn a_guest_that_never_boots_fails_each_test() {
    let checkout = Checkout::new();
    checkout.add_guest_test("good", PASSES);
    for boot in ["exit 0", "exit 1"] {
        checkout.write("vm/boot", boot);
        let run = checkout.run("stock", "good good");
        assert_eq!(run.total(), "0 passed, 2 failed");
    }
}

#[test]
fn cases_are_counted_and_either_a_case_or_a_status_fails_the_run() {
    let checkout = Checkout::new();
    checkout.write(
        "host/cases.sh",
        r"printf 'ok 1 a\nnot ok 2 b\n# not ok 3 \377\nok 3 c # SKIP why\nnot ok 4 d'",
    );
    checkout.write("host/status.sh", "echo 'ok 1 a'; exit 3");

    let run = checkout.run("stock", "cases");
    assert!(!run.has_succeeded);
    assert_eq!(run.total(), "1 passed, 2 failed, 1 skipped");
    let run = checkout.run("stock", "status");
    assert!(!run.has_succeeded);
    assert_eq!(run.total(), "1 passed, 1 failed");
}

#[test]
fn a_test_that_needs_qemu_is_skipped_natively() {
    let checkout = Checkout::new();
    checkout.add_guest_test("disk", "# QEMU only: it needs a disk");

    let run = checkout.run("native", "disk");
    assert!(run.has_succeeded);
    assert!(run.output.contains("ok 1 disk # SKIP it needs a disk"));
    assert_eq!(run.total(), "0 passed, 0 failed, 1 skipped");
}

#[test]
fn each_of_cargos_tests_is_a_case() {
    let checkout = Checkout::new();
    checkout.write(
        "vm/enter",
        r#"[ "$3" = tools/ferroce ] || exit 0
        printf 'test %s\n' 'a ... ok' 'b ... FAILED' 'c ... ignored, slow' 'result: FAILED.'"#,
    );
    let run = checkout.run("stock", "cargo");
    assert_eq!(run.total(), "1 passed, 1 failed, 1 skipped");

    checkout.write("vm/enter", r#"[ "$3" != tools/testing/roce ]"#);
    assert_eq!(checkout.run("stock", "cargo").total(), "0 passed, 1 failed");
}

#[test]
fn a_run_of_nothing_fails() {
    let checkout = Checkout::new();
    checkout.write("host/empty.sh", r#"echo "only '$ONLY'""#);

    let run = checkout.run("stock", "--only --strict empty");
    assert!(!run.has_succeeded);
    assert!(run.output.contains("only '--strict'"));
    let run = checkout.run("stock", "missing");
    assert!(!run.has_succeeded);
    assert_eq!(run.errors, "ferroce: there is no test 'missing'\n");
}
