"""The tutorial does what it shows, with real files, commands and SIGKILL."""

import sys
from pathlib import Path

import pytest

from tests.support.tutorial import PAGE, Reader

PROGRAMS = Path(sys.executable).parent


def test_every_command_prints_what_the_tutorial_shows(tmp_path):
    text = PAGE.read_text(encoding="utf-8")
    reader = Reader(tmp_path, PROGRAMS)
    reader.follow(text)
    assert len(reader.typed) == text.count("\n$ ")


def test_a_line_that_the_page_does_not_show_is_noticed(tmp_path):
    with pytest.raises(AssertionError, match="It printed:\nasked\nanswered"):
        Reader(tmp_path, PROGRAMS).follow("```console\n$ echo asked; echo answered\nanswered\n```")
