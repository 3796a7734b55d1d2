// SPDX-License-Identifier: GPL-2.0

//! A user's tests, of which the first two pass together only if each has its own hosts.

#[cfg(test)]
mod tests {
    use std::process::Command;

    fn run(line: &str) {
        let status = Command::new("sh").args(["-ec", line]).status().unwrap();
        assert!(status.success());
    }

    const PING: &str = "on b mkdir /dev/shm/taken
        on b rping -s -C 1 & wait_for is_listening b 7174
        rping -c -a b -C 1";

    #[test]
    fn first() {
        run(PING);
    }

    #[test]
    fn second() {
        run(PING);
    }

    #[test]
    fn mistaken() {
        run("../mistakes deregistered wrong");
    }
}
