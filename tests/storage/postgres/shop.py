"""Workflows for tests across processes. Their outside world is a file that is appended to."""

import os
import signal
import time
from pathlib import Path

import kortecx


def note(ledger, line):
    with open(ledger, "a") as file:
        file.write(f"{line}\n")


@kortecx.step
def price(number: int) -> int:
    time.sleep(0.02)
    return number * 3


@kortecx.step(effect=True, idempotent=True)
def charge(ledger: str, number: int) -> None:
    note(ledger, f"charge {number} {kortecx.current().idempotency_key}")
    time.sleep(0.01)


@kortecx.step(effect=True)
def ship(ledger: str, number: int) -> None:
    note(ledger, f"ship {number}")
    time.sleep(0.01)


@kortecx.workflow
def order(ledger: str, number: int) -> int:
    total = price(number)
    charge(ledger, number)
    ship(ledger, number)
    return total


@kortecx.step
def wait_for(path: str) -> None:
    while not Path(path).exists():
        time.sleep(0.02)


@kortecx.workflow
def gated(path: str, number: int) -> int:
    total = price(number)
    wait_for(path)
    return total


@kortecx.step
def die() -> None:
    os.kill(os.getpid(), signal.SIGKILL)


@kortecx.workflow
def poison() -> None:
    die()
