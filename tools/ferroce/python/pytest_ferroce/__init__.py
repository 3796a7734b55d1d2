# SPDX-License-Identifier: GPL-2.0
"""Runs each test that is marked `ferroce` on RDMA hosts of its own."""

from .hosts import Hosts

__all__ = ["Hosts"]
