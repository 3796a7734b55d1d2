# SPDX-License-Identifier: GPL-2.0
"""Sphinx configuration of the manual."""

project = "Ferroce"
html_show_copyright = False
highlight_language = "none"
man_make_section_directory = True
man_pages = [
    ("ferroce", "ferroce", "run a program between RDMA hosts", "", 1),
    ("doctor", "ferroce-doctor", "check a machine's Soft-RoCE", "", 1),
    ("report", "ferroce-report", "the file that ferroce run --report writes", "", 5),
    ("getting-started", "ferroce-getting-started", "first steps", "", 7),
    ("finding-bugs", "ferroce-finding-bugs", "find the bugs of an RDMA program", "", 7),
    ("strict", "ferroce-strict", "the rules of strict mode", "", 7),
    ("faults", "ferroce-faults", "the language of fault rules", "", 7),
    ("adapters", "ferroce-adapters", "stand in for an RDMA adapter", "", 7),
    ("pytest", "ferroce-pytest", "run pytest's tests on RDMA hosts", "", 7),
    ("recipes", "ferroce-recipes", "CI, cargo, CTest, MPI and debuggers", "", 7),
    ("storage", "ferroce-storage", "NVMe-oF, RNBD and NFS in the guest", "", 7),
    ("installing", "ferroce-installing", "install the module on a machine", "", 7),
    ("kernels", "ferroce-kernels", "the kernels that the module works with", "", 7),
    ("network", "ferroce-network", "addresses, paths and offloads", "", 7),
    ("troubleshooting", "ferroce-troubleshooting", "from a symptom to its cure", "", 7),
    ("features", "ferroce-features", "what works, beside the C driver", "", 7),
    ("known-problems", "ferroce-known-problems", "what goes wrong in other software", "", 7),
    ("safety", "ferroce-safety", "what is promised, and the limits", "", 7),
    ("performance", "ferroce-performance", "the benchmark and its figures", "", 7),
    ("glossary", "ferroce-glossary", "the words of the manual", "", 7),
    ("changelog", "ferroce-changelog", "what has changed, and how to upgrade", "", 7),
]
