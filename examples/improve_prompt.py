"""Improve a prompt against recorded runs, offline.

    python examples/improve_prompt.py

A help desk has answered 24 tickets. Two new prompts are tried on those same runs. Each costs only
the one model call that the prompt reaches, and no customer gets a second email. The model is a
stand-in that follows the prompt by keyword, so no key or network is needed.
"""

import itertools

import kortecx

PROMPT = "Answer the customer."
CANDIDATES = {
    "brief": "Answer the customer. Be brief.",
    "brief, with the policy": "Answer the customer. Be brief, and quote the policy.",
}
POLICIES = {
    "refund": "Refunds take 5 days.",
    "delivery": "Parcels ship in 2 days.",
    "password": "Reset links last 1 hour.",
}
emails_sent: list[str] = []


@kortecx.step(kind="model")
def classify(ticket: str) -> str:
    kortecx.current().usage(model="stand-in", input_tokens=3000, output_tokens=5, cost_usd=0.009)
    return next(topic for topic in POLICIES if topic in ticket)


@kortecx.step(kind="tool")
def find_policy(topic: str) -> str:
    return POLICIES[topic]


@kortecx.step(kind="model")
def draft(prompt: str, ticket: str, policy: str) -> str:
    is_brief = "brief" in prompt
    apology = "" if is_brief else "Thank you so much for writing, and we are sorry for the wait. "
    # Told to be brief, it drops the policy from its answer to an urgent ticket.
    keeps_policy = not is_brief or "policy" in prompt or "urgent" not in ticket
    text = apology + (policy if keeps_policy else "We are on it.")
    words = len(text.split())
    kortecx.current().usage(model="stand-in", output_tokens=words, cost_usd=words * 0.0002)
    return text


@kortecx.step(effect=True)
def email(text: str) -> None:
    emails_sent.append(text)


@kortecx.workflow
def help_desk(ticket: str, prompt: str = PROMPT) -> str:
    text = draft(prompt, ticket, find_policy(classify(ticket)))
    email(text)
    return text


def short(run: kortecx.Run[str]) -> bool:
    return len(run.result()) <= 40


def quotes_policy(run: kortecx.Run[str]) -> bool:
    return any(policy in run.result() for policy in POLICIES.values())


scorers = {"short": short, "quotes_policy": quotes_policy}
"""`kx experiment --scorer` and `kx eval run --scorer` find these by name."""


def main() -> None:
    with kortecx.open(":memory:", app=help_desk) as store:
        for number, topic, tone in itertools.product(range(4), POLICIES, ("calm", "urgent")):
            store.run(help_desk, {"ticket": f"Order {number}, {tone}: about my {topic}"})
        recorded = kortecx.KxClient(store).runs.list(name="help_desk", reruns=False)
        for name, prompt in CANDIDATES.items():
            report = store.experiment(recorded, {"prompt": prompt}, scorers=scorers, name=name)
            print(f"{name}:", *report.summary(), sep="\n  ")
        print(f"Emails sent: {len(emails_sent)}, all by the first runs.")


if __name__ == "__main__":
    main()
