# SPDX-License-Identifier: GPL-2.0
"""Has hatchling build the command and its guest before it packs the wheel."""

from __future__ import annotations

import contextlib
import os
import platform
import shutil
import subprocess
import sys
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# The command and the kernel are static, and libferroce.so needs only glibc 2.14.
TAG = "py3-none-manylinux_2_17_x86_64.manylinux2014_x86_64"
NOTICE = """
ferroce: building from source compiles a Linux kernel. That needs x86-64 Debian or Ubuntu with make,
    root or sudo, and the network. The first time it takes about 14 minutes on two cores, and 4 GB
    that stay in ~/.cache/ferroce. pip shows its progress with -v.
"""


class GuestHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            sys.exit("ferroce: an editable install would lack the guest; install the wheel.")
        build_data["tag"] = TAG
        build_data["pure_python"] = False
        if "FERROCE_DIST_IS_BUILT" not in os.environ:
            build(self.root)


def build(checkout: str) -> None:
    print(NOTICE, file=sys.stderr, flush=True)
    # Installers hide a build's output unless it fails. A build in CI has no terminal.
    with contextlib.suppress(OSError), open("/dev/tty", "w") as terminal:
        print(NOTICE, file=terminal)
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        sys.exit("ferroce: its guest runs only on x86-64 Linux.")
    if shutil.which("make") is None:
        sys.exit("ferroce: make is missing: run 'sudo apt install make'.")
    if subprocess.run(["make", "-C", checkout, "dist-command"]).returncode != 0:
        sys.exit("ferroce: the build has failed; the lines above say why.")
