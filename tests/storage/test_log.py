"""A whole store on five methods, through kills, faults, tampering and second writers."""

import json
import random
import signal
import subprocess
import sys
from contextlib import suppress

import pytest

import kortecx
from kortecx.errors import Conflict, Corrupt, InvalidInput, RunHeld, StorageError
from kortecx.storage import open_backend, sidecars, upkeep
from kortecx.storage.log import _database, _rows
from kortecx.testing.contract import LogContract
from tests.support.own import ListLog, Saved, memory, own_facts, recorded

SECRET = "7391-quartz"
LONG_SECRET = " ".join(f"{SECRET} {number}" for number in range(300))

FILE_LOG = """
import fcntl
from pathlib import Path

from kortecx.errors import Conflict


class FileLog:
    def __init__(self, folder="journal"):
        self.folder = Path(folder)
        self.folder.mkdir(exist_ok=True)
        self.path = self.folder / "log.jsonl"
        self.path.touch()

    def append(self, records, expect):
        with self.path.open("ab") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            if len(self.read(0)) != expect:
                raise Conflict("The log has moved.")
            file.write(b"".join(record + b"\\n" for record in records))

    def read(self, since):
        return self.path.read_bytes().splitlines()[since:]

    def put(self, ref, data):
        (self.folder / ref).write_bytes(data)

    def get(self, ref):
        return (self.folder / ref).read_bytes() if (self.folder / ref).exists() else None

    def delete(self, ref):
        (self.folder / ref).unlink(missing_ok=True)
"""

SHOP = """
import os, signal, sys
from dataclasses import dataclass

import kortecx
from file_log import FileLog

@kortecx.fact("shop.quoted")
@dataclass(frozen=True)
class Quoted:
    item: str

def did(what):
    with open("did.txt", "a") as file:
        print(what, file=file)

@kortecx.step
def quote(item: str) -> int:
    did("quote")
    kortecx.current().append(Quoted(item))
    return len(item)

@kortecx.step
def pack(price: int) -> int:
    if "--die" in sys.argv:
        os.kill(os.getpid(), signal.SIGKILL)
    if "--hang" in sys.argv:
        print("packing", flush=True)
        sys.stdin.read()
    return price + 1

@kortecx.step(effect=True, approval=True)
def charge(price: int) -> str:
    did("charge")
    return f"charged {price}"

@kortecx.workflow
def order(item: str, note: str = "") -> str:
    return charge(pack(quote(item))) + note

if __name__ == "__main__":
    print(kortecx.open(FileLog()).run(order, {"item": "7391-quartz"}, key="k").status)
"""


class TestListLog(LogContract):
    @pytest.fixture
    def open_log(self):
        log = ListLog()
        return lambda: log


@pytest.mark.parametrize(
    ("method", "faulty", "test"),
    [
        (
            "append",
            lambda self, records, expect: self.records.extend(records),
            LogContract.test_one_opening_sees_what_another_appends,
        ),
        (
            "read",
            lambda self, since: self.records[:],
            LogContract.test_records_are_read_in_order_from_any_place,
        ),
        (
            "delete",
            lambda self, ref: None,
            LogContract.test_delete_removes_only_its_content_and_may_be_repeated,
        ),
    ],
)
def test_the_contract_fails_a_faulty_log(method, faulty, test):
    log = type("Faulty", (ListLog,), {method: faulty})()
    with pytest.raises((AssertionError, pytest.fail.Exception)):
        test(LogContract(), lambda: log)


@pytest.fixture
def shop(tmp_path):
    (tmp_path / "file_log.py").write_text(FILE_LOG)
    (tmp_path / "shop.py").write_text(SHOP)
    return tmp_path


@pytest.fixture
def eager(monkeypatch):
    """Every read looks for what others have written."""
    monkeypatch.setattr(_database, "_REST_AFTER_LOOKING", 0)


def python(folder, *arguments):
    return subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True)


def kx(folder, line):
    done = python(
        folder, "-m", "kortecx_cli", *line.split(), "--store=file_log.py:FileLog", "--json"
    )
    assert done.stdout, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def test_a_log_of_under_40_lines_goes_through_a_kill_an_approval_a_rerun_and_an_erase(shop):
    def on_disk():
        return b"".join(path.read_bytes() for path in (shop / "journal").iterdir())

    assert len(FILE_LOG.splitlines()) < 40
    assert python(shop, "shop.py", "--die").returncode == -signal.SIGKILL
    assert python(shop, "shop.py").stdout == "paused\n"
    [waiting] = kx(shop, "approvals list")["approvals"]
    kx(shop, f"approvals approve {waiting['approval_id']}")
    assert python(shop, "shop.py").stdout == "finished\n"

    rerun = kx(shop, "runs rerun latest --set note=! --app shop.py --wait")
    assert rerun["result"] == "charged 12!"
    assert (shop / "did.txt").read_text().split() == ["quote", "charge"]
    event = kx(shop, "events --instance latest --kind shop.quoted")
    assert event["data"]["fields"] == {"item": SECRET}
    assert kx(shop, "verify")["ok"]
    assert SECRET.encode() in on_disk()
    assert SECRET not in (shop / "journal" / "log.jsonl").read_text()

    assert len(kx(shop, "erase --instance latest --yes")["runs"]) == 2
    assert SECRET.encode() not in on_disk()
    assert kx(shop, "verify")["ok"]


def test_while_a_process_executes_another_reads_and_is_refused_a_write(shop):
    scope = {}
    exec(FILE_LOG, scope)
    command = [sys.executable, "shop.py", "--hang"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=shop, **pipes) as first:
        assert first.stdout.readline() == "packing\n"
        with kortecx.open(scope["FileLog"](shop / "journal")) as second:
            [run] = kortecx.KxClient(second).runs.list(contains="quartz").runs
            assert run.status == "running"
            with pytest.raises(RunHeld):
                second.backend.leases.acquire(run.instance_id, 30)
            with pytest.raises(Conflict, match="one writer at a time"):
                recorded(second)
            assert first.communicate("")[0] == "paused\n"
            recorded(second)
            assert second.state(run.instance_id).status == "paused"
            assert upkeep.verify(second.backend).runs == 2


def test_of_two_open_stores_the_second_to_write_is_refused_until_the_first_closes():
    log = ListLog()
    with kortecx.open(log) as second:
        with kortecx.open(log) as first:
            recorded(first, Saved("first"))
            before = log.everything()
            with pytest.raises(Conflict, match="one writer at a time"):
                recorded(second, Saved("refused"))
            assert log.everything() == before
        recorded(second, Saved("second"))
        assert second.project(memory).keys() == {"first", "second"}


def test_an_owner_on_another_machine_is_fenced_off_when_its_run_is_taken(tmp_path, monkeypatch):
    def on_machine(name):
        (tmp_path / name).mkdir()
        monkeypatch.setattr("tempfile.tempdir", str(tmp_path / name))
        return kortecx.open(log)

    log = ListLog()
    with on_machine("one") as first, on_machine("two") as second:
        with pytest.raises(Conflict), first.record("chat", key="k") as run:  # noqa: PT012
            with second.record("chat", key="k") as taken:
                taken.append(Saved("second"))
            run.append(Saved("first"))
        assert own_facts(first, run.id) == [Saved("second")]
        assert upkeep.verify(first.backend).ok


def test_a_forked_child_is_another_writer(shop):
    program = """
import os, kortecx
from file_log import FileLog

store = kortecx.open(FileLog())
with store.record("parent"):
    if not os.fork():
        try:
            store.record("child").__enter__()
        except kortecx.errors.Conflict:
            print("refused", flush=True)
        os._exit(0)
    os.wait()
"""
    done = python(shop, "-c", program)
    assert (done.returncode, done.stdout) == (0, "refused\n"), done.stderr


def test_a_reader_follows_a_writer_and_its_erasure(eager):
    log = ListLog()
    with kortecx.open(log) as writer, kortecx.open(log) as reader:
        run_id = recorded(writer, Saved("pin", LONG_SECRET))
        assert reader.project(memory) == {"pin": LONG_SECRET}
        upkeep.erase(writer.backend, run_id=run_id)
        assert reader.project(memory) == {}
        assert reader.backend.db.query("SELECT count(*) FROM chunks") == [(0,)]


class Failing:
    """Fails at its nth change: before making it, or with `after` once it has been made."""

    def __init__(self, log, changes_left, after, error):
        self.read, self.get = log.read, log.get
        self.failed = False

        def failing(method):
            def call(*arguments):
                nonlocal changes_left
                changes_left -= 1
                is_dead = changes_left < -1 and error is Died
                if not is_dead and (changes_left != -1 or after):
                    method(*arguments)
                if is_dead or changes_left == -1:
                    self.failed = True
                    raise error

            return call

        self.append, self.put, self.delete = map(failing, (log.append, log.put, log.delete))


class Died(OSError):
    """Nothing more of this process reaches the log."""


@pytest.mark.parametrize(("error", "after"), [(Died, False), (OSError, False), (OSError, True)])
def test_a_fault_at_any_write_leaves_a_sound_log_that_an_erase_empties(error, after):
    def work(store):
        store.append(run_id, Saved("pin", LONG_SECRET), Saved("pin", SECRET))
        sidecars.feedback(store.backend).submit(run_id, "up", submitted_by="me", comment=SECRET)
        upkeep.erase(store.backend, run_id=run_id)

    for changes in range(1000):
        log = ListLog()
        with kortecx.open(log) as store:
            run_id = recorded(store)
            kept = recorded(store, Saved("tide", "noon"))
        failing = Failing(log, changes, after, error)
        with kortecx.open(failing) as store:
            with suppress(StorageError):
                work(store)
            if failing.failed and error is not Died:  # The fault has passed, and the store goes on.
                store.append(kept, Saved("tide", "noon"))
                upkeep.erase(store.backend, run_id=run_id)
                assert SECRET.encode() not in log.everything()
        with kortecx.open(log) as store:
            assert upkeep.verify(store.backend).ok
            assert len(own_facts(store, run_id)) in (0, 2)
            upkeep.erase(store.backend, run_id=run_id)
            assert SECRET.encode() not in log.everything()
            assert store.project(memory) == {"tide": "noon"}
        if not failing.failed:
            break
    assert 15 < changes < 999


def test_ratings_uploads_and_parked_runs_outlast_a_restart():
    log = ListLog()
    with kortecx.open(log) as store:
        feedback = sidecars.feedback(store.backend)
        feedback.submit("message", "up", submitted_by="me", comment="replaced")
        rating = feedback.submit("message", "down", submitted_by="me", comment="too slow")
        ref = store.content.upload(b"a file", "me")
        first = kortecx.facts.RunRegistered("flow", mode="durable")
        store.journal.create("a" * 32, [first], park=True)
    assert b"replaced" not in log.everything()
    assert b"too slow" not in b"".join(log.records)
    with kortecx.open(log) as store:
        assert sidecars.feedback(store.backend).list().rows == [rating]
        assert (store.content.get(ref), store.content.uploaded_by(ref, "me")) == (b"a file", True)
        assert store.backend.leases.claim(["flow"], 30, 1) == []


def test_a_growing_history_takes_space_in_proportion_to_it():
    def size_after(turns):
        log, history = ListLog(), []
        with kortecx.open(log) as store:
            for turn in range(turns):
                history.append(
                    {"role": "user", "content": random.Random(turn).randbytes(500).hex()}
                )
                recorded(store, args={"history": history, "turn": turn})
        return len(log.everything())

    assert size_after(120) < 2.3 * size_after(60)


def change_a_record(log):
    log.records[0] = log.records[0].replace(b"chat", b"chit")


def change_content(log):
    log.content = dict.fromkeys(log.content, b"{}")


@pytest.mark.parametrize(
    ("harm", "opens"),
    [
        (change_a_record, False),
        (lambda log: log.records.pop(1), False),
        (lambda log: log.records.append(b"someone else's line"), False),
        (change_content, True),
        (lambda log: log.content.clear(), True),
    ],
)
def test_verify_finds_what_was_done_to_the_log_behind_an_open_store(harm, opens):
    log = ListLog()
    with kortecx.open(log) as store:
        run_id = recorded(store, Saved("a"))
        harm(log)
        assert not upkeep.verify(store.backend).ok
    with pytest.raises(Corrupt, match="Content" if opens else r"Record \d of the log"):
        kortecx.open(log).entries(run_id)


def test_what_would_change_a_record_is_refused_and_a_copy_out_can_do_it(tmp_path):
    with kortecx.open(ListLog()) as store, open_backend(tmp_path) as folder:
        run_id = recorded(store, Saved("a"), session="s")
        for refused in (
            lambda: upkeep.prune(store.backend, older_than_s=0),
            lambda: upkeep.erase(store.backend, run_id=run_id, labels=True),
            lambda: upkeep.copy(folder, store.backend),
        ):
            with pytest.raises(InvalidInput, match="only ever grow"):
                refused()
        assert own_facts(store, run_id) == [Saved("a")]
        upkeep.copy(store.backend, folder)
        assert upkeep.prune(folder, older_than_s=0).runs == 1


def test_an_object_that_lacks_a_method_is_refused_at_open_by_name():
    with pytest.raises(InvalidInput, match=r"Partial cannot be a Log: it lacks get, delete\."):
        kortecx.open(type("Partial", (ListLog,), {"get": None, "delete": None})())
    with pytest.raises(InvalidInput, match="not the class"):
        kortecx.open(ListLog)
    with pytest.raises(InvalidInput, match="append, read, put, get, delete; not 5"):
        kortecx.open(5)
    with open_backend(":memory:") as backend:
        backend.journal.totals = None
        del backend.leases
        with pytest.raises(InvalidInput, match=r"lacks leases, journal\.totals\."):
            kortecx.open(backend)


@pytest.mark.parametrize(
    ("location", "message"),
    [
        ("missing.py:log", "no app file missing.py"),
        ("python:json:log", "json has no log"),
        ("python:json:loads", r"loads\(\) in json could not make the store: TypeError"),
        ("python:json:JSONDecoder", "a Log with the methods"),
    ],
)
def test_a_store_that_the_app_does_not_have_is_refused(location, message):
    with pytest.raises(kortecx.KortecxError, match=message):
        kortecx.open(location)


def test_every_table_is_logged_unless_it_is_known_not_to_need_it():
    from_facts = {"facts", "run_tags", "run_keys", "pending", "totals"}
    of_live_processes = {"reservations", "slots", "streams"}
    with kortecx.open(ListLog()) as store:
        rows = store.backend.db.query("SELECT name FROM sqlite_master WHERE type = 'table'")
    tables = {name for (name,) in rows if not name.startswith("telemetry_")}
    assert tables == _rows.TABLES.keys() | from_facts | of_live_processes


def test_a_run_that_waits_for_a_message_is_woken_after_restarts():
    @kortecx.workflow
    def order() -> str:
        return kortecx.receive("paid")

    log = ListLog()
    with kortecx.open(log, hold_s=0) as store:
        run = store.run(order)
    with kortecx.open(log) as store:
        store.send(run.id, "paid", "thanks")
    with kortecx.open(log, app=order) as store:
        store.worker().run_until_idle()
        assert store.get(run.id).result() == "thanks"
        assert upkeep.verify(store.backend).ok
