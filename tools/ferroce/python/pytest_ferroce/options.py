# SPDX-License-Identifier: GPL-2.0
"""Turns a test's markers into options of `ferroce run`."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

import pytest

MARKER = "ferroce"
# The keywords whose options have other names.
RENAMED = {"faults": "fault"}


class BadMarkerError(Exception):
    """Its message says what is wrong."""


def keywords_of(item: pytest.Item) -> dict[str, Any]:
    """A function's own marker goes before that of its class or its module."""
    keywords: dict[str, Any] = {}
    for marker in reversed(list(item.iter_markers(MARKER))):
        if marker.args:
            raise BadMarkerError(f"@pytest.mark.{MARKER} takes only keywords, as in hosts=3")
        keywords.update(marker.kwargs)
    if "report" in keywords:
        raise BadMarkerError("the plugin needs --report for itself")
    timeout = keywords.get("timeout")
    if timeout is not None and not isinstance(timeout, (int, float)):
        raise BadMarkerError(f"timeout is {timeout!r}, but must be a number of seconds")
    return keywords


def arguments_for(keywords: Mapping[str, Any]) -> list[str]:
    """The command refuses what it does not know, and names the choices."""
    arguments = []
    for keyword, value in keywords.items():
        option = "--" + RENAMED.get(keyword, keyword).replace("_", "-")
        if value is True:
            arguments.append(option)
        elif value is not False and value is not None:
            arguments += [f"{option}={text}" for text in texts_of(value)]
    return arguments


def texts_of(value: object) -> list[str]:
    if isinstance(value, Mapping):
        return [f"{host}={choice}" for host, choice in value.items()]
    if isinstance(value, (list, tuple, set)):
        return [str(each) for each in value]
    return [os.fspath(value) if isinstance(value, os.PathLike) else str(value)]
