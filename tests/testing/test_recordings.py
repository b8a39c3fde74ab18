"""What a recording holds, and what happens to one that people edit or damage."""

import asyncio
import itertools
import json
import math
import threading
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from decimal import Decimal

import pytest

import kortecx
from kortecx.errors import InvalidInput, KortecxError, ReplayDiverged, RunNotFinished
from kortecx.formats import export_run
from kortecx.testing import Replayer


@pytest.fixture
def file(tmp_path):
    return tmp_path / "test.json"


@pytest.fixture
def session(tmp_path):
    """Each call is as one more run of pytest."""

    def run(*args, rerecord=False, **options):
        replayer = Replayer(tmp_path, tmp_path / "test", rerecord=rerecord, in_ci=False)
        return replayer.run(*args, **options)

    return run


@kortecx.step(name="echo")
def echo(value):
    kortecx.current().usage(model="m", input_tokens=3)
    return value


@kortecx.workflow
def shout(text: str):
    return echo(text).upper()


@dataclass
class Quote:
    text: str


@pytest.mark.parametrize(
    "value",
    [
        "",
        "a\r\nb\n",
        "\x00\udc00\n",
        b"\xff\n",
        [b"", (1, {2}), Decimal("1.50"), 2**70, -0.0, 1e300, math.inf, 1.0, True, None],
        {"z": 1, "a\nb": "é\n", 3: 4},
        {"$kx": "lines", "v": ["not", "ours"]},
        False,
        None,
    ],
    ids=ascii,
)
def test_values_come_back_as_they_were(session, value):
    flow = kortecx.workflow(lambda: echo(value))
    assert repr(session(flow).result()) == repr(session(flow).result()) == repr(value)


def test_tangled_run_replays_and_is_recorded_to_the_same_bytes_whatever_its_timing(session, file):
    calls, delays = [], itertools.cycle([0.02, 0, 0, 0.02])

    @kortecx.step
    async def search(quote: Quote) -> list[Quote]:
        calls.append("search")
        await asyncio.sleep(next(delays))
        return [quote]

    @kortecx.step(retries=1, backoff_s=0, raises=KeyError)
    def flaky():
        raise KeyError(echo("again") + echo("again"))

    @kortecx.step(effect=True, approval=True)
    def publish(text):
        calls.append("publish")

    @kortecx.step(propose=True)
    def file_ticket(text): ...

    async def branch(name):
        with kortecx.scope(name):
            return (await search(Quote("same")))[0].text

    @kortecx.workflow
    async def flow():
        found = await asyncio.gather(branch("a"), branch("b"))
        kortecx.current().kickback("search", "too thin", limit=1)
        with pytest.raises(KeyError):
            flaky()
        publish(shout(await kortecx.aask("Title?")))
        with pytest.raises(kortecx.Rejected):
            publish("no")
        return [*found, file_ticket("x").operation.rpartition(".")[2]]

    options = {"approve": lambda name, args: args["text"] != "no", "answers": {"Title?": "tides"}}
    first = session(flow, **options)
    recorded, made = file.read_bytes(), len(calls)
    again = session(flow)
    assert first.result() == again.result() == ["same", "same", "file_ticket"]
    assert (len(calls), again.state.usage.input_tokens) == (made, 9)
    session(flow, rerecord=True, **options)
    assert file.read_bytes() == recorded


def test_failure_keeps_its_place_among_concurrent_steps(session, file):
    @kortecx.step(name="late")
    async def late():
        while not stored.is_set():
            await asyncio.sleep(0.001)
        raise ValueError

    @kortecx.step(name="early")
    async def early(): ...

    async def branch():
        await early()
        stored.set()

    @kortecx.workflow
    async def flow():
        await asyncio.gather(late(), branch(), return_exceptions=True)

    stored = threading.Event()
    session(flow)
    kinds = [fact["type"] for fact in json.loads(file.read_text())["facts"]]
    assert kinds[1:-1] == ["proposed", "proposed", "committed", "failed"]


def test_a_run_that_goes_by_the_order_of_its_outcomes_is_recorded_in_that_order(session):
    turns = [threading.Event() for _ in range(3)]

    @kortecx.step
    def fetch(n):
        turns[n].wait()
        return n

    @kortecx.workflow
    def flow():
        order = []
        with ThreadPoolExecutor(3) as pool:
            jobs = [pool.submit(fetch, n) for n in range(3)]
            turns[2].set()
            for job in as_completed(jobs):
                order.append(job.result())
                turns[order[-1] - 1].set()
        return order

    assert session(flow).result() == session(flow).result() == [2, 1, 0]


def test_recorded_clock_and_ids_are_served(session):
    flow = kortecx.workflow(lambda: echo([kortecx.now(), kortecx.uuid(), kortecx.uuid()]))
    assert session(flow).result() == session(flow).result()


def test_edited_reply_reaches_the_code(session, file):
    session(shout, {"text": "hi"})
    text = file.read_text().replace('"result": "hi"', '"result": "ho"').replace("HI", "HO")
    file.write_text(text)
    assert session(shout, {"text": "hi"}).result() == "HO"


@pytest.mark.parametrize("exported", [False, True])
def test_file_that_an_editor_or_git_has_saved_reads_the_same(session, file, exported):
    session(shout, {"text": "a\nb"})
    if exported:
        with kortecx.open(":memory:") as store:
            run = store.run(shout, {"text": "a\nb"})
            file.write_bytes(b"".join(export_run(store.backend, run.id)))
    file.write_bytes(b"\xef\xbb\xbf\r\n" + file.read_bytes().replace(b"\n", b"\r\n\r\n"))
    assert session(shout, {"text": "a\nb"}).result() == "A\nB"


def test_other_arguments_or_another_workflow_diverge(session):
    session(shout, {"text": "hi"})
    with pytest.raises(ReplayDiverged, match=r"other arguments(.|\n)*hello"):
        session(shout, {"text": "hello"})
    with pytest.raises(ReplayDiverged, match="is of shout, not other"):
        session(kortecx.workflow(lambda: None, name="other"))


def test_live_step_executes_against_the_recording(session):
    for suffix in "!?":
        finish = kortecx.step(lambda text, suffix=suffix: text + suffix, name="finish")
        flow = kortecx.workflow(lambda finish=finish: finish(echo("hi")))
        assert session(flow).result() == "hi!"
    with pytest.raises(ReplayDiverged, match=r"hi\?"):
        session(flow, live=["finish"])


def test_replay_needs_no_client_and_the_file_holds_no_key(session, file):
    ask = kortecx.step(lambda client: len(client), name="ask_model", ignore="client")
    flow = kortecx.workflow(lambda: ask(kortecx.current().deps["client"]))
    assert session(flow, deps=lambda: {"client": "sk-secret"}).result() == 9
    assert session(flow, deps=lambda: {}["API_KEY"]).result() == 9
    assert "sk-secret" not in file.read_text()


def test_run_that_could_never_replay_leaves_the_old_file(session, file):
    session(kortecx.workflow(lambda: echo(1)))
    before = file.read_bytes()
    with pytest.raises(ReplayDiverged, match="was not saved"):
        session(kortecx.workflow(lambda: echo(time.time_ns())), rerecord=True)
    assert file.read_bytes() == before


def test_nothing_is_approved_unasked(session, file):
    fired = []
    pay = kortecx.step(lambda: fired.append(1), name="pay", effect=True, approval=True)
    with pytest.raises(InvalidInput, match="pay needs approval"):
        session(kortecx.workflow(lambda: pay()))
    assert (fired, file.exists()) == ([], False)


def test_run_left_in_doubt_is_not_recorded(session, file):
    pay = kortecx.step(lambda: 1 / 0, name="pay", effect=True)
    with pytest.raises(RunNotFinished, match="may or may not have happened"):
        session(kortecx.workflow(lambda: pay()))
    assert not file.exists()


def test_named_file_that_is_missing_is_not_recorded(session):
    with pytest.raises(KortecxError, match=r"no recording .*gone\.jsonl"):
        session(shout, {"text": "hi"}, file="gone.jsonl")


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: "",
        lambda text: text[:150],
        lambda text: text.replace("    {", "<<<<<<< HEAD\n    {", 1),
        lambda text: text.replace('recording": 1', 'recording": 2'),
        lambda text: text.replace('"committed"', '"comitted"'),
        lambda text: text.replace("echo#1", "echo#2", 1),
        lambda text: text.replace('"echo#1"', "[]"),
        lambda text: text.replace('"HI"', '{"$kx": "lines", "v": 3}'),
        lambda text: text.replace('"HI"', '{"$kx": "pickle", "v": ""}'),
        lambda text: text.replace('"HI"', "[" * 100_000 + "]" * 100_000),
        lambda text: json.dumps(json.loads(text) | {"facts": []}),
        lambda text: json.dumps(json.loads(text) | {"facts": json.loads(text)["facts"][:-1]}),
    ],
)
def test_damaged_file_is_refused_by_name_and_left_alone(session, file, damage):
    session(shout, {"text": "hi"})
    file.write_text(damaged := damage(file.read_text()))
    with pytest.raises(InvalidInput, match=r"test\.json"):
        session(shout, {"text": "hi"})
    assert file.read_text() == damaged
