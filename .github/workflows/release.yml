# SPDX-License-Identifier: GPL-2.0
#
# Builds a tag's files, and tries each. They are kept as the run's artifact, and are not published.
# It has been checked with actionlint, and has not been run on GitHub.

name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    steps:
      - uses: actions/checkout@v4
      - name: Allow the namespaces that the build runs in
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - name: Build
        run: tools/packaging/make-release "$GITHUB_REF_NAME"
      - uses: actions/upload-artifact@v4
        with:
          name: release
          path: build/release
      - name: Install each on clean Debian systems
        run: make test TESTS='install_command install_deb'

  action:
    needs: build
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          name: release
          path: release
      - uses: ./
        with:
          release: release
      - run: ferroce run --timeout 1min -- sh -c 'on b rping -s -C 3 & wait_for is_listening b 7174; rping -c -a b -C 3'
