"""Searching among 100,000 runs, and what the index costs a step.

The arguments are the number of runs and, to measure another database, an empty store's location.
"""

import random
import sys

import kortecx
from benchmarks.measure import interleaved, new_folder, report, seconds
from kortecx import facts, values

RUNS = int(sys.argv[1]) if sys.argv[1:] else 100_000
STEPS, START_MS = 300, 1_800_000_000_000
STEP_ID = facts.derive_id("look up")

chance = random.Random(0)
WORDS = [
    "".join(chance.choices("etaoinshrdlcumwfgyp", k=chance.randint(3, 9))) for _ in range(5000)
]


def sentence(words):
    return " ".join(chance.choices(WORDS, k=words))


def add_run(store, number):
    rare = " A zebra, 斑馬." if number == 7 else ""
    now_and_then = " An okapi." if number % 40 == 0 else ""
    args = values.encode({"question": f"Please tell me {sentence(8)}"})
    found = values.encode(sentence(12))
    answer = values.encode(sentence(15) + rare + now_and_then)
    failed = facts.Failed(STEP_ID, error=found.pointer)
    run = [
        facts.RunRegistered("support", args.pointer, at_ms=START_MS + number),
        facts.Proposed(STEP_ID, "look up"),
        failed if number % 100 == 0 else facts.Committed(STEP_ID, found.pointer),
        facts.RunEnded("finished", answer.pointer),
    ]
    store.journal.create(
        facts.derive_id(number)[:32], run, blobs=[args, found, answer], flush=False
    )


def timed(client, expected, **filters):
    def search():
        runs = client.runs.list(brief=True, **filters).runs
        assert len(runs) == min(expected, 50), len(runs)

    return lambda: seconds(search)


@kortecx.step
def work(number: int) -> str:
    return f"The result of step {number}."


@kortecx.workflow
def steps() -> None:
    for number in range(STEPS):
        work(number)


def cost_of_steps():
    never_searched, searched = kortecx.open(new_folder()), kortecx.open(new_folder())

    def beside_an_index():
        kortecx.KxClient(searched).runs.list(contains="result")
        return seconds(lambda: searched.run(steps))

    plain = {"with no index": lambda: seconds(lambda: never_searched.run(steps))}
    figures = interleaved(plain | {"with the index": beside_an_index}, 5)
    report("A step", figures, "us", against="with no index", scale=1e6 / STEPS)


if __name__ == "__main__":
    with kortecx.open(sys.argv[2] if sys.argv[2:] else new_folder()) as store:
        for number in range(RUNS):
            add_run(store, number)
        client = kortecx.KxClient(store)
        print(f"\nThe first search makes the index in {timed(client, 1, contains='zebra')():.1f} s")
        searches = {
            "no filter": timed(client, RUNS),
            "a word in one run": timed(client, 1, contains="zebra"),
            "a word in one run of 40": timed(client, RUNS // 40, contains="an okapi"),
            "a word in every run": timed(client, RUNS, contains="please"),
            "a word in no run": timed(client, 0, contains="giraffe."),
            "two Chinese characters, in one run": timed(client, 1, contains="斑馬"),
            "a failed step": timed(client, RUNS // 100, failed_step="look"),
            "a word and a time": timed(client, 3, contains="an okapi", until=START_MS + 100),
            "part of a name that no run has": timed(client, 0, name="billing"),
        }
        title = f"A page of 50 from {RUNS:,} runs, with briefs"
        report(title, interleaved(searches, 5), "ms", against="no filter", scale=1e3)
    cost_of_steps()
