"""The pytest plugin. Every pytest run loads it, so the rest of kortecx waits for the fixture."""

from __future__ import annotations

import os
import re
import zlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from kortecx.testing import Replayer

_RECORDED = "kx_recorded"
_NAME_CHARS_MAX = 100


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("kortecx").addoption(
        "--kx-record",
        action="store_true",
        help="Execute the workflows of kx_replay for real, and overwrite their recordings.",
    )


@pytest.fixture
def kx_replay(request: pytest.FixtureRequest) -> Iterator[Replayer]:
    """Record a kortecx workflow once into a file beside the test, then replay it offline."""
    from kortecx.testing import Replayer

    module, session = request.path, request.session
    name = _file_name(request.node.nodeid.partition("::")[2])
    replayer = Replayer(
        module.parent,
        module.parent / "recordings" / module.stem / name,
        rerecord=request.config.getoption("--kx-record"),
        in_ci=os.environ.get("CI", "").lower() not in ("", "0", "false"),
    )
    failed_before = session.testsfailed
    yield replayer
    if session.testsfailed == failed_before:
        replayer._passed()
    # Reports carry these from xdist's workers too.
    request.node.user_properties += [(_RECORDED, str(path)) for path in replayer.recorded]


def _file_name(test: str) -> str:
    """A name that no other test shares, even on a file system that ignores case."""
    test = test.replace("::", ".")
    safe = re.sub(r"[^A-Za-z0-9_.\[\]-]+", "_", test)[:_NAME_CHARS_MAX]
    parameters = test.partition("[")[2]
    if safe == test and parameters == parameters.lower():
        return test
    return f"{safe}-{zlib.crc32(ascii(test).encode()):08x}"


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    reports = (report for group in terminalreporter.stats.values() for report in group)
    properties = (pair for report in reports for pair in getattr(report, "user_properties", ()))
    if paths := sorted({path for name, path in properties if name == _RECORDED}):
        terminalreporter.section("kortecx recorded these; commit them")
        for path in paths:
            terminalreporter.line(os.path.relpath(path))
