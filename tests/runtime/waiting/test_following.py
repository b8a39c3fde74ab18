import threading
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest

import kortecx
from kortecx.errors import InvalidInput, NotFound
from kortecx.storage import following
from kortecx.storage.following import FollowedText


def shown(items):
    """What a page would show: each step's text, begun anew at offset 0."""
    texts = {}
    for item in items:
        if isinstance(item, FollowedText):
            before = texts.get(item.step, "") if item.offset else ""
            assert len(before) == item.offset
            texts[item.step] = before + item.text
    return list(texts.values())


def until_text(items):
    seen = []
    for item in items:
        seen.append(item)
        if isinstance(item, FollowedText):
            break
    return seen


@pytest.fixture
def go_on():
    event = threading.Event()
    yield event
    event.set()


@pytest.fixture
def flaky(go_on):
    @kortecx.step(retries=1, backoff_s=0)
    def answer() -> str:
        context = kortecx.current()
        context.emit("Hello ")
        go_on.wait()
        if context.attempt == 1:
            raise ConnectionError
        context.emit("wörld \udc00\0")
        return "done"

    return kortecx.workflow(lambda: answer(), name="flaky")


def test_another_process_gets_the_text_so_far_and_then_the_rest(deploy, flaky, go_on):
    store = deploy(flaky)
    run = store.start(flaky)
    with ThreadPoolExecutor() as pool:
        pool.submit(store.resume, run.id)
        so_far = until_text(deploy().follow(run.id))
        go_on.set()
        rest = list(deploy().follow(run.id, since=so_far[-1].cursor))
    assert shown(so_far) == ["Hello "]
    assert shown(so_far + rest) == ["Hello wörld \udc00\0"]
    facts = [item.fact for item in so_far + rest if not isinstance(item, FollowedText)]
    assert facts == [entry.fact for entry in store.entries(run.id)]


def test_a_late_follower_never_sees_the_failed_attempts_text(deploy, flaky, go_on):
    go_on.set()
    store = deploy()
    items = list(store.follow(store.run(flaky).id))
    texts = [item for item in items if isinstance(item, FollowedText)]
    assert "".join(text.text for text in texts) == "Hello wörld \udc00\0"
    assert {text.attempt for text in texts} == {2}
    assert [type(item.fact).__name__ for item in items[-2:]] == ["Committed", "RunEnded"]


@pytest.mark.parametrize("page", [2, 500])
def test_reconnecting_after_every_item_gives_no_gap_and_no_repeat(deploy, monkeypatch, page):
    @kortecx.step
    def say(n: int) -> None:
        kortecx.current().emit(f"thinking {n}", kind="narration")
        kortecx.current().emit(f"word {n}")

    store = deploy()
    run = store.run(kortecx.workflow(lambda: [say(n) for n in range(4)], name="flow"))
    whole = list(store.follow(run.id))
    monkeypatch.setattr(following, "_PAGE", page)
    one_by_one = []
    while item := next(store.follow(run.id, one_by_one[-1].cursor if one_by_one else None), None):
        one_by_one.append(item)
    assert one_by_one == whole == list(store.follow(run.id))
    assert sum(isinstance(item, FollowedText) for item in whole) == 8


def test_following_ends_where_the_run_needs_a_person(deploy):
    store = deploy()
    run = store.run(kortecx.workflow(lambda: kortecx.ask("Well?"), name="flow"))

    async def last():
        return [item async for item in store.afollow(run.id)][-1]

    assert anyio.run(last).fact == run.state.paused


def test_erasing_or_pruning_a_run_removes_its_text(deploy, flaky, go_on):
    go_on.set()
    store = deploy()
    erased, kept = store.run(flaky), store.run(flaky)
    upkeep = kortecx.KxClient(store).store
    upkeep.erase(instance_id=erased.id)
    assert (shown(store.follow(erased.id)), len(shown(store.follow(kept.id)))) == ([], 1)
    upkeep.prune(older_than_s=0)
    assert store.backend.db.query("SELECT * FROM streams") == []


def test_a_bad_cursor_or_run_is_refused_at_the_call(memory):
    with pytest.raises(NotFound):
        memory.follow("0" * 32)
    with pytest.raises(InvalidInput, match="takes a cursor"):
        memory.follow("0" * 32, since="yesterday")
