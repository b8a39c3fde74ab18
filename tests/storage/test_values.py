"""Values that databases are known to refuse or alter, through a workflow and back."""

import math

import kortecx

AWKWARD = ["\x00", "\udc00", math.nan, math.inf, -0.0, 2**70, {"\x00": b"\xff"}]


@kortecx.step
def echo(value):
    return value


@kortecx.workflow
def echo_each(values):
    return [echo(value) for value in values]


def test_awkward_values_come_back_from_another_connection(location, store):
    run = store.run(echo_each, {"values": AWKWARD})
    with kortecx.open(location) as other:
        results = [other.load(step.result) for step in other.state(run.id).steps.values()]
        assert ascii(results) == ascii(other.get(run.id).result()) == ascii(AWKWARD)
