"""`store.project` gives what a plain fold gives, and does no work twice."""

import logging
import os
import subprocess
import sys
import textwrap
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from types import SimpleNamespace

import msgspec
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kortecx
from kortecx.errors import Corrupt, InvalidInput, NotFound, ProjectionFailed
from kortecx.facts import Entry, ModelUsed
from kortecx.fold import Projection
from kortecx.storage import sidecars, upkeep
from tests.support.own import Dropped, Saved, memory, recorded

SUFFIX = ""


@pytest.fixture
def quick():
    with kortecx.open(":memory:") as opened:
        yield opened


@pytest.fixture
def folded(monkeypatch):
    """The seqs that reducers have been given since it was last asked."""
    seqs = []
    advance = Projection.advance

    def watched(self, state, entries):
        entries = list(entries)
        seqs.extend(entry.seq for entry in entries)
        return advance(self, state, entries)

    def since_last_time():
        taken, seqs[:] = seqs[:], []
        return taken

    monkeypatch.setattr(Projection, "advance", watched)
    return since_last_time


@kortecx.projection(initial=0)
def tokens(state, entry):
    return state + (entry.fact.input_tokens if isinstance(entry.fact, ModelUsed) else 0)


def checkpoints(store):
    db = store.backend.sidecar("projections", [()])
    return db.query("SELECT name, run_id, seq, state FROM projections_checkpoints ORDER BY seq")


def test_one_run_or_the_whole_store_at_any_seq(store):
    first = recorded(store, Saved("a", "1"), Saved("b", "2"))
    second = recorded(store, Saved("a", "3"), Dropped("b"))
    assert store.project(memory) == {"a": "3"}
    assert store.project(memory, first) == memory.fold(store.entries(first)) == {"a": "1", "b": "2"}
    assert store.project(memory, run_id=second) == {"a": "3"}
    entries = store.entries(first) + store.entries(second)
    for seq in range(store.journal.head() + 2):
        assert store.project(memory, at_seq=seq) == memory.fold(entries, at_seq=seq)


def test_another_opening_goes_on_from_the_checkpoint(location, folded):
    with kortecx.open(location) as store:
        run_id = recorded(store, Saved("a", "1"))
        store.project(memory)["a"] = "changed by the caller"
        added = store.append(run_id, Saved("b", "2"))
    folded()
    with kortecx.open(location) as store:
        assert store.project(memory) == store.project(memory) == {"a": "1", "b": "2"}
        assert folded() == [added]
        store.project(memory, at_seq=2)
        folded()
        store.project(memory)
        assert folded() == []


def test_a_new_process_uses_the_checkpoint_until_a_helper_is_edited(tmp_path):
    program = """
import kortecx

def weight(entry):
    return {}

@kortecx.projection(initial=0)
def total(state, entry):
    print("folded", end=" ")
    return state + weight(entry)

print(kortecx.open("store").project(total))
"""

    def run(weight):
        (tmp_path / "app.py").write_text(program.format(weight))
        return subprocess.check_output([sys.executable, "app.py"], cwd=tmp_path, text=True)

    with kortecx.open(tmp_path / "store") as store:
        recorded(store)
    assert [run(1), run(1), run(5)] == ["folded folded 2\n", "2\n", "folded folded 10\n"]


@pytest.mark.parametrize(
    "call", ["from helper import weight; found = weight", 'found = __import__("helper").weight']
)
def test_an_edit_to_code_that_the_reducer_imports_as_it_runs_rebuilds_it(tmp_path, call):
    (tmp_path / "app.py").write_text(f"""
import kortecx

@kortecx.projection(initial=0)
def total(state, entry):
    {call}
    return state + found()

print(kortecx.open("store").project(total))
""")

    def run(weight):
        (tmp_path / "helper.py").write_text(f"def weight(): return {weight}")
        return int(subprocess.check_output([sys.executable, "-B", "app.py"], cwd=tmp_path))

    with kortecx.open(tmp_path / "store") as store:
        recorded(store)
    assert [run(1), run(5)] == [2, 10]


def test_a_change_to_what_the_reducer_reads_rebuilds_it(quick, monkeypatch):
    def made(prefix, initial=""):
        @kortecx.projection(initial=initial, kinds=[Saved])
        def joined(state, entry):
            return state + prefix + entry.fact.key + SUFFIX

        return joined

    recorded(quick, Saved("a"))
    assert quick.project(made("<")) == "<a"
    assert quick.project(made("[")) == "[a"
    assert quick.project(made("[", initial="!")) == "![a"
    monkeypatch.setitem(globals(), "SUFFIX", "]")
    assert quick.project(made("[", initial="!")) == "![a]"


@pytest.mark.parametrize(
    "read",
    ['os.environ["WEIGHT"]', 'Path("weight").read_text()', "cached(entry.seq % 2)", "warm()"],
)
def test_a_change_to_a_variable_or_file_that_the_reducer_reads_rebuilds_it(tmp_path, read):
    (tmp_path / "app.py").write_text(f"""
import functools, os
from pathlib import Path
import kortecx

@functools.cache
def cached(_):
    return os.getenv("WEIGHT")

@functools.cache
def warm():
    return os.getenv("WEIGHT")

@kortecx.projection(initial=0)
def total(state, entry):
    print("folded", end=" ")
    return state + int({read})

warm()
print(kortecx.open("store").project(total))
""")

    def run(weight):
        (tmp_path / "weight").write_text(weight)
        env = os.environ | {"WEIGHT": weight}
        return subprocess.check_output([sys.executable, "app.py"], cwd=tmp_path, env=env, text=True)

    with kortecx.open(tmp_path / "store") as store:
        recorded(store)
    assert [run("1"), run("1"), run("5")] == ["folded folded 2\n", "2\n", "folded folded 10\n"]


def test_a_patch_of_a_library_that_the_reducer_calls_rebuilds_it(quick, monkeypatch):
    @kortecx.projection(initial="", kinds=[Saved])
    def joined(state, entry):
        return state + textwrap.fill(entry.fact.key)

    recorded(quick, Saved("a"))
    assert quick.project(joined) == "a"
    monkeypatch.setattr(textwrap.TextWrapper, "fill", lambda self, text: text.upper())
    assert quick.project(joined) == "A"


def test_what_was_read_for_an_earlier_checkpoint_goes_on_counting(store, folded, monkeypatch):
    @kortecx.projection(initial="", kinds=[Saved])
    def joined(state, entry):
        return state + (os.environ["MARK"] if entry.fact.key == "a" else entry.fact.key)

    monkeypatch.setenv("MARK", "1")
    run_id = recorded(store, Saved("a"))
    assert store.project(joined) == "1"
    folded()
    seq = store.append(run_id, Saved("b"))
    assert (store.project(joined), folded()) == ("1b", [seq])
    monkeypatch.setenv("MARK", "2")
    assert store.project(joined) == "2b"


def test_a_reducer_that_starts_a_process_gets_no_checkpoint(quick, monkeypatch, caplog):
    @kortecx.projection(initial="", kinds=[Saved])
    def joined(state, entry):
        return state + subprocess.getoutput("echo $MARK")

    recorded(quick, Saved("a"))
    for mark in "12":
        monkeypatch.setenv("MARK", mark)
        assert quick.project(joined) == mark
    assert "starts a process" in caplog.text


def test_a_new_version_of_a_fact_rebuilds_it(quick):
    @kortecx.projection(initial=list, kinds=["projecting.sized"])
    def sizes(state, entry):
        return [*state, entry.fact.size]

    @kortecx.fact("projecting.sized")
    @dataclass
    class InMetres:
        size: int

    recorded(quick, InMetres(2))
    assert quick.project(sizes) == [2]

    @kortecx.fact("projecting.sized", version=2, upgrade=lambda old, _: {"size": old["size"] * 100})
    @dataclass
    class InCentimetres:
        size: int

    assert quick.project(sizes) == [200]


def test_a_reducer_that_keeps_a_log_of_its_own_calls_keeps_its_checkpoint(quick):
    seen = []

    @kortecx.projection(initial=0, kinds=[Saved])
    def count(state, entry):
        if entry.seq not in seen:
            seen.append(entry.seq)
        seen.append("called")
        return state + 1

    run_id = recorded(quick, Saved("a"), Saved("b"))
    quick.project(count)
    quick.append(run_id, Saved("c"))
    assert (quick.project(count), seen.count("called")) == (3, 3)


def test_a_reducer_that_raises_names_the_entry_and_leaves_the_checkpoint(store):
    @kortecx.projection(initial=list, kinds=[Saved])
    def numbers(state, entry):
        state.append(int(entry.fact.text))
        return state

    run_id = recorded(store, Saved("a", "1"))
    assert store.project(numbers) == [1]
    before = checkpoints(store)
    good = store.append(run_id, Saved("b", "2"))
    bad = store.append(run_id, Saved("c", "three"))
    named = rf"numbers failed at seq {bad} \(test.saved, in run {run_id}\): ValueError"
    with pytest.raises(ProjectionFailed, match=named) as failure:
        store.project(numbers)
    assert isinstance(failure.value.__cause__, ValueError)
    assert checkpoints(store) == before
    assert store.project(numbers, at_seq=good) == [1, 2]


def test_after_an_erase_the_text_is_in_no_checkpoint_and_no_file(store, tmp_path):
    erased = recorded(store, Saved("pin", "7391-quartz"))
    recorded(store, Saved("tide", "noon"))
    store.project(memory), store.project(memory, erased)
    assert b"7391-quartz" in checkpoints(store)[0][3]

    upkeep.erase(store.backend, run_id=erased)

    assert checkpoints(store) == []
    assert not any(b"7391-quartz" in path.read_bytes() for path in tmp_path.rglob("*.db*"))
    assert (store.project(memory), store.project(memory, erased)) == ({"tide": "noon"}, {})
    assert store.project(memory, at_seq=2) == {}


def test_an_erase_during_a_fold_reaches_neither_its_answer_nor_a_checkpoint(store, monkeypatch):
    erased = recorded(store, Saved("pin", "7391-quartz"))
    save = sidecars.Checkpoints.save

    def erase_first(self, *args, **options):
        monkeypatch.undo()
        upkeep.erase(store.backend, run_id=erased)
        save(self, *args, **options)
        assert checkpoints(store) == []

    monkeypatch.setattr(sidecars.Checkpoints, "save", erase_first)
    assert store.project(memory) == {}


def test_a_prune_rebuilds_it(store):
    recorded(store, Saved("old"))
    with store.record("chat") as unended:
        unended.append(Saved("new"))
        assert store.project(memory).keys() == {"old", "new"}
        upkeep.prune(store.backend, older_than_s=0)
        assert store.project(memory).keys() == {"new"}


def test_a_journal_that_was_put_back_does_not_take_the_checkpoint_of_another(tmp_path):
    for name in ("ours", "theirs"):
        with kortecx.open(tmp_path / name) as store:
            recorded(store, Saved(name))
            store.project(memory)
    (tmp_path / "theirs" / "journal.db").replace(tmp_path / "ours" / "journal.db")
    with kortecx.open(tmp_path / "ours") as store:
        assert store.project(memory) == {"theirs": ""}


@pytest.mark.parametrize("column", ["state", "about"])
def test_a_damaged_checkpoint_is_passed_over(quick, column):
    recorded(quick, Saved("a", "1"))
    quick.project(memory)
    damage = f"UPDATE projections_checkpoints SET {column} = ?"
    quick.backend.db.write(lambda tx: tx.execute(damage, (b'{"a":"2"}',)))
    assert quick.project(memory) == {"a": "1"}


CALLS = st.builds(
    ModelUsed,
    input_tokens=st.integers(1, 1000),
    key=st.sampled_from([None, "a", "b"]),
    withdrawn=st.booleans(),
)


@settings(max_examples=30)
@given(st.lists(st.tuples(st.integers(0, 1), CALLS, st.booleans()), max_size=12))
def test_a_sum_over_usage_counts_each_call_once_whenever_it_is_asked(events):
    with kortecx.open(":memory:") as store:
        runs = [recorded(store), recorded(store)]
        totals = {}
        for run, call, asked in events:
            seq = store.journal.append(runs[run], [call]).seq
            totals[seq] = sum(store.state(run_id).usage.input_tokens for run_id in runs)
            if asked:
                assert store.project(tokens) == totals[seq]
        for seq, total in totals.items():
            assert store.project(tokens, at_seq=seq) == total
            assert tokens.fold(store.journal.read(), at_seq=seq) == total


def test_a_replaced_call_goes_back_to_an_older_checkpoint_and_not_to_the_start(quick, folded):
    run_id = recorded(quick, *[Saved("a")] * 200)
    quick.project(tokens)
    quick.journal.append(run_id, [ModelUsed(input_tokens=5, key="call")])
    assert quick.project(tokens) == 5
    folded()
    replacing = quick.journal.append(run_id, [ModelUsed(input_tokens=7, key="call")]).seq
    assert (quick.project(tokens), folded()) == (7, [replacing])


def test_only_a_few_checkpoints_are_kept(quick):
    run_id = recorded(quick)
    for _ in range(60):
        quick.append(run_id, *[Saved("a")] * 5)
        quick.project(tokens)
    assert len(checkpoints(quick)) <= 4


def test_the_built_in_telemetry_agrees_with_the_summary_and_travels_in_time(quick):
    with quick.record("chat") as run:
        run.usage(model="small", input_tokens=5, key="first")
        early = quick.journal.head()
        run.usage(model="large", input_tokens=7, key="first")
        run.usage(model="large", input_tokens=1)
    client = kortecx.KxClient(quick)
    [row] = client.telemetry.summary().rows
    now, then = (client.projections.get("telemetry", at_seq=seq).state for seq in (None, early))
    assert {model: usage["input_tokens"] for model, usage in now.items()} == {row.model_id: 8}
    assert {model: usage["input_tokens"] for model, usage in then.items()} == {"small": 5}


@dataclass(frozen=True)
class Tally:
    keys: frozenset[str] = frozenset()


@pytest.mark.parametrize(
    ("initial", "reducer"),
    [
        (Counter, lambda state, fact: state + Counter(fact.key)),
        (lambda: defaultdict(list), lambda state, fact: state[fact.key].append(1) or state),
        (Tally, lambda state, fact: Tally(state.keys | {fact.key})),
        (list, lambda state, fact: [*state, fact]),
        (dict, lambda state, fact: state | {(fact.key, 1): [fact, {"key": fact.key}]}),
        (None, lambda state, fact: fact),
    ],
)
def test_ordinary_states_come_back_from_a_checkpoint_as_they_were(quick, folded, initial, reducer):
    projection = kortecx.projection(initial=initial, kinds=[Saved])(
        lambda state, entry: reducer(state, entry.fact)
    )
    run_id = recorded(quick, Saved("a"))
    quick.project(projection)
    added = quick.append(run_id, Saved("b"))
    folded()
    state = quick.project(projection)
    assert folded() == [added]
    whole = projection.fold(quick.entries(run_id))
    assert state == whole
    # Two equal sets may print in different orders.
    assert sorted(repr(state)) == sorted(repr(whole))


@dataclass(frozen=True)
class Held:
    keys: list[str] = field(default_factory=list)

    @cached_property
    def size(self):
        return len(self.keys)


class HeldInStruct(msgspec.Struct, frozen=True):
    keys: list[str] = []


class HeldInModel(pydantic.BaseModel):
    keys: list[str] = []
    _count: int = 0


@pytest.mark.parametrize(
    "hold",
    [
        lambda keys: [1, {"a": []}, keys],
        lambda keys: (keys, (keys,)),
        lambda keys: Held(keys),
        lambda keys: HeldInStruct(keys),
        lambda keys: HeldInModel.model_construct(keys=keys),
    ],
)
def test_a_list_that_a_state_holds_twice_is_one_list_after_a_checkpoint(quick, folded, hold):
    def first():
        keys = []
        return {"open": keys, "all": hold(keys), "other": []}

    @kortecx.projection(initial=first, kinds=[Saved])
    def turns(state, entry) -> dict[str, Held | HeldInStruct | HeldInModel | list | tuple]:
        state["open"].append(entry.fact.key)
        return state

    run_id = recorded(quick, Saved("a"))
    for key in "bc":
        quick.project(turns)
        added = quick.append(run_id, Saved(key))
    folded()
    assert quick.project(turns) == {"open": list("abc"), "all": hold(list("abc")), "other": []}
    assert folded() == [added]


@dataclass
class Undeclared:
    def __post_init__(self):
        self._count = 0


@pytest.mark.parametrize("initial", [Undeclared, HeldInModel])
def test_what_a_state_keeps_outside_its_fields_is_not_lost(quick, initial):
    @kortecx.projection(initial=initial, kinds=[Saved])
    def counted(state, entry):
        state._count += 1
        return state

    run_id = recorded(quick, Saved("a"))
    quick.project(counted)
    quick.append(run_id, Saved("b"))
    assert quick.project(counted)._count == 2


def test_a_cached_property_does_not_cost_a_state_its_checkpoint(quick, folded):
    @kortecx.projection(initial=Held, kinds=[Saved])
    def sized(state, entry):
        after = Held([*state.keys, entry.fact.key])
        return after if after.size < 9 else state

    recorded(quick, Saved("a"))
    quick.project(sized)
    folded()
    assert (quick.project(sized).size, folded()) == (1, [])


def test_a_state_that_cannot_be_stored_is_still_right_and_says_why_it_is_slow(quick, caplog):
    class Bag:
        def __init__(self, size=0):
            self.size = size

    projection = kortecx.projection(initial=Bag)(lambda state, entry: Bag(state.size + 1))
    recorded(quick)
    with caplog.at_level(logging.WARNING):
        assert [quick.project(projection).size for _ in range(2)] == [2, 2]
    [warning] = caplog.messages
    assert "no checkpoint" in warning


def test_a_projection_of_chosen_classes_is_never_given_an_erased_one(quick):
    keys = kortecx.projection(initial=list, kinds=[Saved])(lambda state, e: [*state, e.fact.key])
    erased = recorded(quick, Saved("a"))
    recorded(quick, Saved("b"))
    upkeep.erase(quick.backend, run_id=erased)
    assert (quick.project(keys), keys.fold(quick.entries(erased))) == (["b"], [])


def test_misuse_is_refused(quick):
    with pytest.raises(InvalidInput, match="Decorate it"):
        quick.project(memory.reducer)
    with pytest.raises(InvalidInput, match="at_seq"):
        quick.project(memory, at_seq=-1)
    with pytest.raises(NotFound):
        quick.project(memory, "f" * 32)
    with pytest.raises(InvalidInput, match="out of order"):
        memory.fold([Entry(2, "r", Saved("a")), Entry(1, "r", Saved("a"))])
    with pytest.raises(InvalidInput, match="list of fact classes"):
        kortecx.projection(initial=0, kinds=Saved)
    with pytest.raises(NotFound, match=r"no projection 'memory'.*--app"):
        kortecx.KxClient(quick).projections.get("memory")


def test_a_backend_that_is_not_built_in_projects_and_searches_from_its_journal(quick):
    recorded(quick, Saved("tide", "noon"))
    parts = {name: getattr(quick.backend, name) for name in ("journal", "leases", "content")}
    store = kortecx.open(SimpleNamespace(location="theirs", close=lambda: None, **parts))
    assert store.project(memory) == {"tide": "noon"}
    assert len(kortecx.KxClient(store).runs.list(contains="noon", name="CH", brief=True).runs) == 1
    with pytest.raises(InvalidInput, match="A subscription needs"):
        store.subscribe("mailer")


def test_many_facts_among_shared_large_and_damaged_values_are_each_read_as_stored(quick):
    facts = [Saved(str(n % 150), "long " * 200 if n % 7 == 0 else "short") for n in range(400)]
    recorded(quick, *facts[::-3])
    run_id = recorded(quick, *facts)
    assert [entry.fact for entry in quick.entries(run_id) if entry.own] == facts
    damage = "UPDATE contents SET data = ? WHERE data = ?"
    swap = (b'{"key":"99","text":"wrong"}', b'{"key":"99","text":"short"}')
    quick.backend.db.write(lambda tx: tx.execute(damage, swap))
    with pytest.raises(Corrupt, match="does not match its hash"):
        quick.project(memory)
