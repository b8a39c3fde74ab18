"""A support agent that waits: for a parcel, for a manager, and for the day to follow up.

    python examples/returns_desk.py

plays a week of it in a moment, on a clock that is moved by hand. To use it for real:

    kx worker --app examples/returns_desk.py &
    kx run returns "Order 1042 arrived broken" --key 1042 --no-wait --app examples/returns_desk.py
    kx runs send 1042 parcel '{"condition": "dented"}' --workflow returns --key scan-1
    kx approvals approve ID --set amount=40
"""

import tempfile
from datetime import timedelta

import kortecx

MODEL = kortecx.Throttle("model", concurrent=8, per_minute=500)


@kortecx.step(kind="model", retries=2, throttle=MODEL)
def write_reply(news: str) -> str:
    """Stands in for a model that streams its answer."""
    words = ["Thanks ", "for ", "your ", "patience. ", news]
    for word in words:
        kortecx.current().emit(word)
    return "".join(words)


@kortecx.step(effect=True)
def email(text: str) -> None:
    print(f"Email: {text}")


@kortecx.step(effect=True, approval=True, expires_s=timedelta(hours=24))
def refund(amount: int, condition: str) -> int:
    print(f"Paying ${amount} for a {condition} item.")
    return amount


@kortecx.workflow
def follow_up() -> None:
    kortecx.sleep(timedelta(days=3))
    email("Has your refund arrived?")


@kortecx.agent
def returns(message: str) -> str:
    email("Please send it back with the enclosed label.")
    try:
        parcel = kortecx.receive("parcel", timeout_s=timedelta(days=14))
        paid = refund(64, parcel["condition"])
    except TimeoutError:
        return write_reply("Your parcel never reached us.")
    except kortecx.Rejected:
        return write_reply("A colleague will call you about the refund.")
    # A run of its own, so that this turn need not wait three days for its answer.
    kortecx.spawn(follow_up)
    return write_reply(f"${paid} is on its way.")


@kortecx.workflow(cron="0 7 * * mon", zone="Europe/Berlin")
def weekly_reminder() -> None:
    email("Managers: refunds expire after a day, so please look at the queue daily.")


def main() -> None:
    from kortecx.testing import ManualClock

    clock = ManualClock()
    app = [returns, follow_up, weekly_reminder]
    with (
        tempfile.TemporaryDirectory() as folder,
        kortecx.open(folder, app=app, clock=clock) as store,
    ):
        worker = store.worker()

        def wait(days: float) -> None:
            clock.advance(timedelta(days=days))
            worker.run_until_idle()

        run = store.start(returns, {"message": "Order 1042 arrived broken"}, key="1042")
        wait(days=0)
        clock.advance(timedelta(days=2))
        for _ in range(2):  # The warehouse's webhook fires twice, and knows only the order.
            store.send((returns, "1042"), "parcel", {"condition": "dented"}, key="scan-1")
        wait(days=0)
        [approval] = kortecx.KxClient(store).approvals.list().approvals
        store.approve(approval.approval_id, by="manager", arguments={"amount": 40})
        wait(days=0.5)
        texts = [it.text for it in store.follow(run.id) if isinstance(it, kortecx.FollowedText)]
        print(f"Chat: {''.join(texts)}")
        wait(days=3)
        wait(days=1)


if __name__ == "__main__":
    main()
