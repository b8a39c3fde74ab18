"""How the time grows with ten times the work, and what a long chat costs. Linear is 10x.

These are CPU times in memory, so that no flush hides a path that grows faster than its work.
"""

import asyncio
import hashlib
import json
import time

import kortecx
from benchmarks.measure import interleaved, report
from kortecx.agents import Reply, ToolCall, react
from kortecx.formats import export_run

CHAT_TURNS = 600
MESSAGE_BYTES = 1000


def cpu_seconds(work):
    began = time.process_time()
    work()
    return time.process_time() - began


@kortecx.step
async def branch(n):
    return f"result {n}"


@kortecx.workflow
async def fan_out(count):
    await asyncio.gather(*(branch(n) for n in range(count)))
    await kortecx.aask("Go on?")


def branches_resumed(store, count):
    run = store.run(fan_out, {"count": count})
    store.approve(store.journal.pending("approval")[0].approval_id, answer="yes")
    return cpu_seconds(lambda: store.resume(run.id).result())


@kortecx.step(effect=True)
def send(n, draft):
    pass


@kortecx.workflow
def mailing(count, draft=0):
    for n in range(count):
        send(n, draft)


def effects_rerun(store, count):
    run = store.run(mailing, {"count": count})
    return cpu_seconds(lambda: store.rerun(run.id, {"draft": 1}, effects="fire").result())


def relatives(store, count):
    run = store.run(mailing, {"count": 3})

    def rerun_each():
        for draft in range(1, count + 1):
            store.rerun(run.id, {"draft": draft}, effects="fire").result()

    return cpu_seconds(rerun_each)


@kortecx.step(effect=True, approval=True)
async def pay(n):
    pass


@kortecx.workflow
async def payroll(count):
    await asyncio.gather(*(pay(n) for n in range(count)))


def approvals_decided(store, count):
    store.run(payroll, {"count": count})
    waiting = store.journal.pending("approval")
    return cpu_seconds(lambda: [store.approve(each.approval_id) for each in waiting])


def look_up(topic: str) -> str:
    """What is known of a topic."""
    return f"All about {topic}."


def model(messages, tools):
    if len(messages) == 1:
        return Reply(calls=[ToolCall("look_up", {"topic": messages[0]["content"]})])
    return "Found it."


@kortecx.workflow
def research(count):
    for n in range(count):
        react(model, f"topic {n}", [look_up])
    kortecx.ask("Go on?")


def react_loops(store, count):
    return cpu_seconds(lambda: store.run(research, {"count": count}))


def react_loops_resumed(store, count):
    run = store.run(research, {"count": count})
    store.approve(store.journal.pending("approval")[0].approval_id, answer="yes")
    return cpu_seconds(lambda: store.resume(run.id).result())


GROWING = {
    "Branches resumed": (branches_resumed, 200),
    "Effects re-run": (effects_rerun, 60),
    "Approvals decided": (approvals_decided, 100),
    "Relatives in a family": (relatives, 20),
    "react loops": (react_loops, 50),
    "react loops resumed": (react_loops_resumed, 50),
}
"""What is timed, and the smaller of its two counts."""


def in_a_new_store(work, count):
    with kortecx.open(":memory:") as store:
        return work(store, count)


def compare_sizes(title, work, few):
    small = interleaved({f"{few:,}": lambda: in_a_new_store(work, few)}, 3)
    large = {f"{10 * few:,}": in_a_new_store(work, 10 * few)}
    report(title, small | large, "ms", against=f"{few:,}", scale=1e3)


def message(role, n):
    text = hashlib.shake_128(f"{role} {n}".encode()).hexdigest(MESSAGE_BYTES // 2)
    return {"role": role, "content": text}


def reply(history):
    return message("assistant", len(history))


def talk(reply):
    history = []
    for turn in range(CHAT_TURNS):
        history.append(message("user", turn))
        history.append(reply(history))


reply_step = kortecx.step(reply, kind="model")


@kortecx.workflow
def chat():
    talk(reply_step)


def long_chat():
    title = f"A chat of {CHAT_TURNS} turns"
    sending = "json.dumps of each history"
    with kortecx.open(":memory:") as store:
        figures = {
            "kortecx": cpu_seconds(lambda: store.run(chat, key="chat").result()),
            sending: cpu_seconds(lambda: talk(lambda said: json.dumps(said) and reply(said))),
        }
        report(f"{title}, CPU", figures, "ms", against=sending, scale=1e3)
        run_id = store.journal.key("chat", "chat").run_id
        sizes = {
            "its export": sum(map(len, export_run(store.backend, run_id))),
            "its text": 2 * CHAT_TURNS * MESSAGE_BYTES,
        }
    report(f"{title}, size", sizes, "KB", against="its text", scale=1e-3)


if __name__ == "__main__":
    for title, (work, few) in GROWING.items():
        compare_sizes(title, work, few)
    long_chat()
