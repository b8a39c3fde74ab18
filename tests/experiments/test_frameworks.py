"""Forks and experiments on a real Pydantic AI agent."""

import pytest
from pydantic_ai import Agent
from pydantic_ai.models.test import TestModel

import kortecx
from kortecx.errors import InvalidInput
from kortecx.integrations.pydantic_ai import KortecxDurability

asked = []


def price(item: str) -> int:
    asked.append(item)
    return 3


shop = Agent(TestModel(), name="shop", tools=[price], capabilities=[KortecxDurability()])


@kortecx.workflow
async def quote(question: str) -> str:
    return (await shop.run(question)).output


def test_tools_result_is_edited_and_checked_against_the_tools_annotation():
    with kortecx.open(":memory:") as store:
        run = store.run(quote, {"question": "How much?"})
        asked.clear()
        with pytest.raises(InvalidInput, match="price must be int"):
            store.rerun(run.id, results={"price": "nine"})
        assert store.rerun(run.id, results={"price": 9}).result() == '{"price":9}'
        assert asked == []


def test_experiment_on_the_question_asks_the_model_again():
    with kortecx.open(":memory:") as store:
        run = store.run(quote, {"question": "How much?"})
        [row] = store.experiment([run], {"question": "What price?"}).results
        assert (row.status, row.changed) == ("finished", False)
        steps = store.get(row.run_id).rows()
        assert [step["reused"] for step in steps if step["kind"] == "model"] == [False, False]
