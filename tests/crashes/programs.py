"""Random concurrent workflows, and a world that notes what they do to it.

A program is a tree. Its steps take a random time and never give the same result twice, so any
outcome that a resume does not take from the record shows as a difference.
"""

import asyncio
import contextlib
import itertools
import random
import time
from collections import Counter, defaultdict
from typing import NamedTuple

import anyio

import kortecx
from kortecx import StepFailed, current, step
from tests.crashes import pools


class Parts(NamedTuple):
    """What a program may be made of."""

    leaves: tuple
    forks: tuple
    wrappers: tuple


ANY_LOOPS_LEAVES = ("work", "twin", "uuid", "fails", "effect", "def_effect", "ask", "sleep", "nap")
ASYNCIO = Parts(
    (*ANY_LOOPS_LEAVES, "timed_call", "slow_to_cancel", "stubborn"),
    ("gather", "as_completed", "race", "group", "wait", "semaphore", "queue", "cleanup"),
    ("wait_for", "timeout", "retry", "child", "shield", "undoing", "partial", "limited"),
)
ANYIO = Parts(
    ANY_LOOPS_LEAVES, ("nursery", "first_wins"), ("move_on", "retry", "child", "scoped_undoing")
)
THREADS = ASYNCIO._replace(
    leaves=("work", "uuid", "effect", "ask", "in_thread", "effect_in_thread")
)
POOLS = Parts(
    ("work", "effect", "ask", "job", "pool", "pool_in_parent"),
    ("gather", "as_completed"),
    ("retry", "child"),
)


class Node(NamedTuple):
    kind: str
    label: int
    children: tuple = ()

    def __repr__(self):
        return f"{self.kind}{self.label}{list(self.children) if self.children else ''}"


def generate(dice, depth, parts=ASYNCIO, labels=None):
    may_be_leaf = labels is not None
    labels = labels or itertools.count()
    if depth == 0 or (may_be_leaf and dice.random() < 0.25):
        return Node(dice.choice(parts.leaves), next(labels))
    kind = dice.choice(("then", "then", "then", *parts.forks, *parts.wrappers))
    width = 1 if kind in parts.wrappers else dice.randint(2, 3)
    label = next(labels)
    return Node(kind, label, tuple(generate(dice, depth - 1, parts, labels) for _ in range(width)))


def nodes_of(node):
    return [node, *(inner for child in node.children for inner in nodes_of(child))]


def edited(dice, program):
    """The program as a deploy might leave it: with a part put in, taken out, moved or changed."""
    target = dice.choice(nodes_of(program))
    new = Node(dice.choice(("work", "effect")), 1000)
    replacement = dice.choice(
        [
            Node("then", 1001, (new, target)),
            Node("then", 1001),
            target._replace(children=target.children[::-1]),
            target._replace(label=1002),
        ]
    )

    def rebuilt(node):
        if node is target:
            return replacement
        return node._replace(children=tuple(map(rebuilt, node.children)))

    return rebuilt(program)


class World:
    """It outlives every crash."""

    def __init__(self, program, seed):
        self.program = program
        self.is_edited = False
        self.dice = random.Random(seed)
        self.serials = itertools.count()
        self.fired = Counter()
        self.results = defaultdict(list)
        """What each step's code returned, each time that it executed."""
        self.seen = defaultdict(set)
        """For each part of the program, the outcomes that the workflow has acted on."""
        self.failed_once = set()

    async def dawdle(self):
        await anyio.sleep(self.dice.choice((0, 0, 0.002, 0.008)))


@step(name="work")
async def work(label):
    world = current().deps
    await world.dawdle()
    world.results[label].append(result := f"result {next(world.serials)}")
    return result


@step(name="def_work")
def def_work(label):
    world = current().deps
    time.sleep(world.dice.choice((0, 0.002, 0.008)))
    return f"result {next(world.serials)}"


@step(name="pool_in_parent")
def pool_in_parent(label):
    return pools.collect(def_work, label)


@step(name="twin", ignore=("label",))
async def twin(label):
    """Every call is identical as far as the record can see."""
    await current().deps.dawdle()
    return label


@step(name="fails")
async def fails(label):
    world = current().deps
    await world.dawdle()
    if world.dice.random() < 0.6:
        raise OSError(f"failure {next(world.serials)}")


@step(name="slow_to_cancel")
async def slow_to_cancel(label):
    try:
        await current().deps.dawdle()
    finally:
        await current().deps.dawdle()


@step(name="stubborn")
async def stubborn(label):
    try:
        await current().deps.dawdle()
    except asyncio.CancelledError:
        return "cut short"
    return "done"


@step(name="slow_if", ignore=("is_slow",))
async def slow_if(label, is_slow):
    await asyncio.sleep(3600 if is_slow else 0)
    return "in time"


@step(name="effect", effect=True)
async def effect(label, basis):
    current().deps.fired[label] += 1
    await current().deps.dawdle()


@step(name="def_effect", effect=True)
def def_effect(label, basis):
    current().deps.fired[label] += 1


@step(name="witness", ignore=("attempts",))
async def witness(label, outcome, attempts):
    """Its code runs only once its start is stored, and with that all that led to `outcome`."""
    current().deps.seen[label, attempts].add(outcome)


@step(name="flaky")
async def flaky(label):
    if label not in current().deps.failed_once:
        current().deps.failed_once.add(label)
        raise OSError("only the first time")


@step(name="retry", retries=1, backoff_s=0, ignore=("node", "attempts"))
async def retry(label, basis, node, attempts):
    outcome = await play(node, basis, (*attempts, current().attempt))
    await flaky(label)
    return outcome


@step(name="child", ignore=("node", "attempts"))
async def child(label, basis, node, attempts):
    return await play(node, basis, attempts)


@step(name="undoing", ignore=("node", "attempts"))
async def undoing(label, basis, node, attempts):
    """If it is cancelled, it undoes as much as it had done."""
    done = []
    try:
        done.append(await work(label))
        await asyncio.sleep(0.001)
        done.append("slept")
        done.append(await play(node, basis, attempts))
        return await work(-label)
    except asyncio.CancelledError:
        await effect(label, done)
        await work(-label)
        raise


@step(name="partial", ignore=("node", "attempts"))
async def partial(label, basis, node, attempts):
    try:
        return await play(node, basis, attempts)
    except asyncio.CancelledError:
        return await work(label)


@step(name="scoped_undoing", ignore=("node", "attempts"))
async def scoped_undoing(label, basis, node, attempts):
    done = []
    try:
        done.append(await work(label))
        done.append(await play(node, basis, attempts))
        return await work(-label)
    except anyio.get_cancelled_exc_class():
        with anyio.CancelScope(shield=True):
            await effect(label, done)
            await work(-label)
        raise


@step(name="limited", timeout_s=0.01, ignore=("node", "attempts"))
async def limited(label, basis, node, attempts):
    return await undoing.fn(label, basis, node, attempts)


PARENTS = {each.name: each for each in (retry, child, undoing, partial, scoped_undoing, limited)}


async def play(node, basis, attempts):
    """`basis` is the outcome before, which effects take as an argument."""
    outcome = repr(await _outcome(node, basis, attempts))
    if node.kind not in ("sleep", "work"):
        await witness(node.label, outcome, attempts)
    return outcome


async def _outcome(node, basis, attempts):
    label = node.label
    if node.kind == "then":
        for inner in node.children:
            basis = await play(inner, basis, attempts)
        return basis
    if not node.children:
        return await _leaf(node.kind, label, basis)
    if len(node.children) > 1:
        return await _fork(node.kind, [(c.label, c, basis, attempts) for c in node.children])
    (inner,) = node.children
    if node.kind in PARENTS:
        try:
            return await PARENTS[node.kind](label, basis, inner, attempts)
        except StepFailed as error:
            if node.kind != "limited":
                raise
            return error.message
    if node.kind == "move_on":
        with anyio.move_on_after(0.006):
            return await play(inner, basis, attempts)
        return "moved on"
    if node.kind == "shield":
        return await _shielded(asyncio.create_task(play(inner, basis, attempts)))
    try:
        if node.kind == "wait_for":
            return await asyncio.wait_for(play(inner, basis, attempts), 0.006)
        async with asyncio.timeout(0.006):
            return await play(inner, basis, attempts)
    except TimeoutError:
        return "timed out"


async def _shielded(task):
    try:
        return await asyncio.shield(task)
    finally:
        while not task.done():
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.wait([task])


async def _leaf(kind, label, basis):
    match kind:
        case "work":
            return await work(label)
        case "twin":
            # After an edit a call may be any like it that has moved.
            is_own = await twin(label) == label or current().deps.is_edited
            assert is_own, "a branch got another branch's result"
        case "uuid":
            return kortecx.uuid()
        case "fails":
            try:
                await fails(label)
            except StepFailed as error:
                return error.message
        case "effect":
            await effect(label, basis)
        case "def_effect":
            def_effect(label, basis)
        case "ask":
            return await kortecx.aask(f"Go on at {label}?")
        case "sleep":
            await anyio.sleep(current().deps.dice.uniform(0.001, 0.01))
        case "nap":
            await kortecx.asleep(0.003)
        case "slow_to_cancel":
            await slow_to_cancel(label)
        case "in_thread":
            return await asyncio.to_thread(def_work, label)
        case "effect_in_thread":
            await asyncio.to_thread(def_effect, label, basis)
        case "job":
            return await asyncio.to_thread(pools.job, def_work, label)
        case "pool":
            return await asyncio.to_thread(pools.collect, def_work, label)
        case "pool_in_parent":
            return await asyncio.to_thread(pool_in_parent, label)
        case "stubborn":
            return await stubborn(label)
        case "late_once":  # By the clock it is late in the first pass alone, on any machine.
            is_first = label not in current().deps.failed_once
            current().deps.failed_once.add(label)
            try:
                return await asyncio.wait_for(slow_if(label, is_first), 0.006 if is_first else 3600)
            except TimeoutError:
                return "too late"
        case "timed_call":  # The call is made in one task, and may be awaited in another.
            try:
                return await asyncio.wait_for(work(label), 0.004)
            except TimeoutError:
                return "too late"
    return None


async def _branch(label, node, basis, attempts):
    return label, await play(node, basis, attempts)


async def _fork(kind, branches):
    if kind == "gather":
        return await asyncio.gather(*(_branch(*each) for each in branches))
    if kind == "group":
        # Before Python 3.13 a group leaves its task marked as cancelled, which misleads a timeout.
        return await asyncio.create_task(_group(branches))
    if kind in ("nursery", "first_wins"):
        return await _nursery(branches, first_wins=kind == "first_wins")
    if kind == "semaphore":
        return await _two_at_a_time(branches)
    if kind == "queue":
        return await _by_two_workers(branches)
    if kind == "cleanup":
        try:
            return [await _branch(*each) for each in branches[1:]]
        finally:
            await _branch(*branches[0])
    tasks = [asyncio.create_task(_branch(*each)) for each in branches]
    try:
        if kind == "as_completed":
            return [await next_one for next_one in asyncio.as_completed(tasks)]
        if kind == "wait":  # It notes who was late, and waits for them all the same.
            in_time, _ = await asyncio.wait(tasks, timeout=0.005)
            return [task in in_time for task in tasks], await asyncio.gather(*tasks)
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return sorted(task.result() for task in done)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def _nursery(branches, *, first_wins):
    done = []

    async def run(*branch):
        done.append(await _branch(*branch))
        if first_wins:
            group.cancel_scope.cancel()

    async with anyio.create_task_group() as group:
        for branch in branches:
            group.start_soon(run, *branch)
    return done


async def _two_at_a_time(branches):
    slots = asyncio.Semaphore(2)
    done = []

    async def run(*branch):
        async with slots:
            done.append(await _branch(*branch))

    await asyncio.gather(*(run(*branch) for branch in branches))
    return done


async def _by_two_workers(branches):
    queue = asyncio.Queue()
    for branch in branches:
        queue.put_nowait(branch)
    done = []

    async def worker(name):
        while not queue.empty():
            done.append((name, await _branch(*queue.get_nowait())))

    await asyncio.gather(worker("a"), worker("b"))
    return done


async def _group(branches):
    """The first branch raises once it is done, which cuts the others short."""
    done = []

    async def run(first, *branch):
        done.append(await _branch(*branch))
        if first:
            raise LookupError

    try:
        async with asyncio.TaskGroup() as group:
            for at, branch in enumerate(branches):
                group.create_task(run(at == 0, *branch))
    except* LookupError:
        pass
    return done


@kortecx.workflow
async def program() -> str:
    return await play(current().deps.program, "", ())
