"""What it costs a step to have its dependencies fingerprinted and observed.

Each step is run as it is, and with the fingerprint and the observation switched off. The store is
in memory, so that no flush hides the difference: on disk a step is dearer, and the share smaller.
"""

import contextlib
import os
from unittest import mock

import openai

import kortecx
from benchmarks.measure import interleaved, new_folder, report, seconds
from kortecx.runtime._engine import dependencies

STEPS = int(os.environ.get("KX_BENCH_STEPS", "1000"))
PROMPT = new_folder() / "prompt.txt"
PROMPT.write_text("Be brief. " * 200)
client = openai.OpenAI(api_key="none", base_url="http://a.invalid")


def plain(n):
    return f"{n:<200}"


def with_a_client(n):
    return f"{client.base_url} {n}"


def reading(n):
    return f"{os.environ.get('MODEL')} {len(PROMPT.read_text())} {n}"


def has_none(call):
    return False


def seconds_a_step(body, *, observed):
    step = kortecx.step(body)

    @kortecx.workflow
    def flow():
        for n in range(STEPS):
            step(n)

    switched_off = mock.patch.object(dependencies, "_has_dependencies", has_none)
    with contextlib.nullcontext() if observed else switched_off, kortecx.open(":memory:") as store:
        return seconds(lambda: store.run(flow).result()) / STEPS


def compare(title, body):
    contenders = {
        "not observed": lambda: seconds_a_step(body, observed=False),
        "observed": lambda: seconds_a_step(body, observed=True),
    }
    report(title, interleaved(contenders, rounds=5), "us", against="not observed", scale=1e6)


if __name__ == "__main__":
    compare("A plain step", plain)
    compare("A step that uses an OpenAI client", with_a_client)
    compare("A step that reads a variable and a file of 2 KB", reading)
