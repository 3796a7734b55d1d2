# SPDX-License-Identifier: GPL-2.0

name: Set up Ferroce
description: Installs the command ferroce and rdma-core, for tests of RDMA without RDMA hardware.

inputs:
  release:
    description: A URL or a folder that has the tarball of a release, and its SHA256SUMS.
    required: true

runs:
  using: composite
  steps:
    - shell: bash
      env:
        RELEASE: ${{ inputs.release }}
      run: |
        "$GITHUB_ACTION_PATH/tools/packaging/install-release" "$RELEASE" "$RUNNER_TEMP/ferroce"
        echo "$RUNNER_TEMP/ferroce/bin" >>"$GITHUB_PATH"
