"""Three streamed calls to any OpenAI-compatible endpoint, as one durable run.

    pip install ".[openai]"
    export OPENAI_BASE_URL=http://127.0.0.1:8080/v1    # and OPENAI_API_KEY, if it wants one
    python examples/openai_compatible.py MODEL TOPIC

Kill it and give the same command again: only the calls that had not ended are made. With
--replay, the code runs against the record and the endpoint is not needed.
"""

import argparse
import os
import sys

import httpx2
from openai import OpenAI

import kortecx
from kortecx.integrations.http import KortecxTransport


def ask(model: str, prompt: str) -> str:
    stream = kortecx.current().deps.chat.completions.create(
        model=model,
        messages=[{"role": "user", "content": prompt}],
        max_tokens=60,
        stream=True,
        stream_options={"include_usage": True},
    )
    text = ""
    print(">", end=" ")
    for chunk in stream:
        for choice in chunk.choices:
            text += choice.delta.content or ""
            print(choice.delta.content or "", end="", flush=True)
    print()
    return text


@kortecx.workflow
def explain(model: str, topic: str) -> str:
    fact = ask(model, f"State one fact about {topic}.")
    simple = ask(model, f"Say this so that a child understands it: {fact}")
    return ask(model, f"Write a short title for this: {simple}")


def deps() -> OpenAI:
    http = httpx2.Client(transport=KortecxTransport())
    return OpenAI(api_key=os.environ.get("OPENAI_API_KEY", "none"), http_client=http)


def unspent_key(store: kortecx.Store, key: str) -> str:
    """A failed run is final, so the command that follows one starts another."""
    taken = store.journal.key("explain", key)
    failed = taken and store.get(taken.run_id).status == "failed"
    return unspent_key(store, f"{key}'") if failed else key


def main() -> None:
    parser = argparse.ArgumentParser(description="Explain a topic in three model calls.")
    parser.add_argument("model")
    parser.add_argument("topic")
    parser.add_argument("--replay", action="store_true")
    options = parser.parse_args()
    if not (options.replay or os.environ.get("OPENAI_BASE_URL")):
        parser.error("Set OPENAI_BASE_URL to the endpoint, such as http://127.0.0.1:8080/v1.")
    args = {"model": options.model, "topic": options.topic}

    with kortecx.open(app=[explain], deps=deps) as store:
        key = unspent_key(store, f"{options.model}: {options.topic}")
        if not options.replay:
            run = store.run(explain, args, key=key)
        elif recorded := store.journal.key("explain", key):
            run = store.replay(recorded.run_id)
        else:
            sys.exit("There is no such run to replay. Give the command without --replay first.")
        usage = run.state.usage
        print(f"Run {run.id}: {run.executed} calls made, {run.reused} served from the record")
        print(f"{usage.input_tokens} tokens in, {usage.output_tokens} out")
        print(run.result())


if __name__ == "__main__":
    try:
        main()
    except kortecx.KortecxError as error:
        sys.exit(str(error))
