"""What a five-method `Log` must do."""

from collections.abc import Callable
from typing import TypeAlias

import pytest

import kortecx
from kortecx.errors import Conflict, Gone
from kortecx.storage import upkeep
from kortecx.storage.protocols import Log
from kortecx.testing.contract._given import at_once

OpenLog: TypeAlias = Callable[[], Log]

_REF = "ab" * 32
_OTHER_REF = "ab" * 16
_WRITERS = 8


def _record(number: int) -> bytes:
    return b'{"number":%d}' % number


def _records_of(log: Log, since: int = 0) -> list[bytes]:
    return list(log.read(since))


class LogContract:
    """Subclass this under a name that starts with `Test`, and define the fixture `open_log`.

    It is a function that opens the log. Each test starts with an empty one, and every call in a
    test opens that same log again, as another process would.
    """

    def test_new_log_is_empty(self, open_log: OpenLog) -> None:
        assert _records_of(open_log()) == []
        assert open_log().get(_REF) is None

    def test_records_are_read_in_order_from_any_place(self, open_log: OpenLog) -> None:
        log = open_log()
        records = [_record(number) for number in range(25)]
        log.append(records[:1], 0)
        log.append(records[1:], 1)
        for reader in (log, open_log()):
            for since in (0, 1, 24, 25, 3):
                assert _records_of(reader, since) == records[since:]

    def test_a_record_comes_back_byte_for_byte(self, open_log: OpenLog) -> None:
        records = [
            '{"z":"東京\u2028\u0085\\n\\u0000",  "a":1.50}'.encode(),
            b'{"long":"%s"}' % (b"x" * 2_000_000),
            _record(1),
            _record(1),
        ]
        open_log().append(records, 0)
        assert _records_of(open_log()) == records

    @pytest.mark.parametrize("expect", [0, 1, 3])
    def test_append_that_expects_another_length_is_refused_whole(
        self, open_log: OpenLog, expect: int
    ) -> None:
        log = open_log()
        log.append([_record(0), _record(1)], 0)
        with pytest.raises(Conflict):
            log.append([_record(2), _record(3)], expect)
        log.append([_record(4)], 2)
        assert _records_of(open_log()) == [_record(0), _record(1), _record(4)]

    def test_one_opening_sees_what_another_appends(self, open_log: OpenLog) -> None:
        first, second = open_log(), open_log()
        first.append([_record(0)], 0)
        assert _records_of(first) == _records_of(second) == [_record(0)]
        second.append([_record(1)], 1)
        with pytest.raises(Conflict):
            first.append([_record(2)], 1)
        assert _records_of(first, 1) == [_record(1)]

    def test_of_writers_that_race_exactly_one_gets_in(self, open_log: OpenLog) -> None:
        logs = [open_log() for _ in range(_WRITERS)]

        def race(expect: int) -> list[bytes]:
            def attempt(number: int) -> bytes | None:
                try:
                    logs[number].append([_record(number)], expect)
                except Conflict:
                    return None
                return _record(number)

            return [record for record in at_once(_WRITERS, attempt) if record]

        winners = [race(expect) for expect in range(10)]
        assert [len(each) for each in winners] == [1] * 10
        assert _records_of(open_log()) == [record for [record] in winners]

    @pytest.mark.parametrize(
        "data", [b"", b"text\r\n", bytes(range(256)) * 100], ids=["empty", "lines", "binary"]
    )
    def test_content_comes_back_byte_for_byte(self, open_log: OpenLog, data: bytes) -> None:
        log = open_log()
        log.put(_REF, data)
        assert log.get(_REF) == open_log().get(_REF) == data
        assert log.get(_OTHER_REF) is None
        assert _records_of(log) == []

    def test_putting_again_replaces_what_a_crash_left_half_written(self, open_log: OpenLog) -> None:
        open_log().put(_REF, b"hal")
        open_log().put(_REF, b"half and half")
        assert open_log().get(_REF) == b"half and half"

    def test_delete_removes_only_its_content_and_may_be_repeated(self, open_log: OpenLog) -> None:
        log = open_log()
        log.put(_REF, b"goes")
        log.put(_OTHER_REF, b"stays")
        log.delete(_REF)
        log.delete(_REF)
        assert (open_log().get(_REF), open_log().get(_OTHER_REF)) == (None, b"stays")

    def test_a_store_on_it_keeps_verifies_and_erases_a_run(self, open_log: OpenLog) -> None:
        answer = "".join(f"Line {number} of a long answer.\n" for number in range(500))
        with kortecx.open(open_log()) as store, store.record("answer") as run:
            run.finish(answer)
        with kortecx.open(open_log()) as store:
            assert store.get(run.id).result() == answer
            assert upkeep.verify(store.backend).ok
            upkeep.erase(store.backend, run_id=run.id)
        with kortecx.open(open_log()) as store:
            assert upkeep.verify(store.backend).ok
            with pytest.raises(Gone):
                store.get(run.id).result()
