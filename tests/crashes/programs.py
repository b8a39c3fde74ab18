"""Random concurrent workflows, and a world that notes what they do to it.

A program is a tree. Its steps take a random time and never give the same result twice, so any
outcome that a resume does not take from the record shows as a difference.
"""

import asyncio
import itertools
import random
from collections import Counter, defaultdict
from typing import NamedTuple

import kortecx
from kortecx import StepFailed, current, step

LEAVES = ("work", "twin", "uuid", "fails", "effect", "def_effect", "ask", "sleep")
FORKS = ("gather", "as_completed", "race", "group", "wait")
WRAPPERS = ("wait_for", "timeout", "retry", "child")


class Node(NamedTuple):
    kind: str
    label: int
    children: tuple = ()

    def __repr__(self):
        return f"{self.kind}{self.label}{list(self.children) if self.children else ''}"


def generate(dice, depth, labels=None):
    may_be_leaf = labels is not None
    labels = labels or itertools.count()
    if depth == 0 or (may_be_leaf and dice.random() < 0.25):
        return Node(dice.choice(LEAVES), next(labels))
    kind = dice.choice(("then", "then", "then", *FORKS, *WRAPPERS))
    width = 1 if kind in WRAPPERS else dice.randint(2, 3)
    return Node(kind, next(labels), tuple(generate(dice, depth - 1, labels) for _ in range(width)))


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
        self.dice = random.Random(seed)
        self.serials = itertools.count()
        self.fired = Counter()
        self.results = defaultdict(list)
        """What each step's code returned, each time that it executed."""
        self.seen = defaultdict(set)
        """For each part of the program, the outcomes that the workflow has acted on."""
        self.failed_once = set()

    async def dawdle(self):
        await asyncio.sleep(self.dice.choice((0, 0, 0.002, 0.008)))


@step(name="work")
async def work(label):
    world = current().deps
    await world.dawdle()
    world.results[label].append(result := f"result {next(world.serials)}")
    return result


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


@step(name="effect", effect=True)
async def effect(label, basis):
    current().deps.fired[label] += 1
    await current().deps.dawdle()


@step(name="def_effect", effect=True)
def def_effect(label, basis):
    current().deps.fired[label] += 1


@step(name="witness")
async def witness(where, outcome):
    """Its code runs only once its start is stored, and with that all that led to `outcome`."""
    current().deps.seen[where].add(outcome)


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


async def play(node, basis, attempts):
    """`basis` is the outcome before, which effects take as an argument."""
    outcome = repr(await _outcome(node, basis, attempts))
    if node.kind not in ("sleep", "work"):
        await witness(f"{node.label} {attempts}", outcome)
    return outcome


async def _outcome(node, basis, attempts):
    label = node.label
    if node.kind in LEAVES:
        return await _leaf(node.kind, label, basis)
    if node.kind in FORKS:
        return await _fork(node.kind, [(c.label, c, basis, attempts) for c in node.children])
    if node.kind == "then":
        for inner in node.children:
            basis = await play(inner, basis, attempts)
        return basis
    (inner,) = node.children
    if node.kind in ("retry", "child"):
        return await (retry if node.kind == "retry" else child)(label, basis, inner, attempts)
    try:
        if node.kind == "wait_for":
            return await asyncio.wait_for(play(inner, basis, attempts), 0.006)
        async with asyncio.timeout(0.006):
            return await play(inner, basis, attempts)
    except TimeoutError:
        return "timed out"


async def _leaf(kind, label, basis):
    match kind:
        case "work":
            return await work(label)
        case "twin":
            assert await twin(label) == label, "a branch got another branch's result"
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
            await asyncio.sleep(current().deps.dice.uniform(0.001, 0.01))
    return None


async def _branch(label, node, basis, attempts):
    return label, await play(node, basis, attempts)


async def _fork(kind, branches):
    if kind == "gather":
        return await asyncio.gather(*(_branch(*each) for each in branches))
    if kind == "group":
        return await _group(branches)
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
