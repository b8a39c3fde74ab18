import pytest

import kortecx
from kortecx.facts import ModelUsed
from kortecx.integrations.prices import list_price


def test_cached_tokens_are_priced_at_their_own_rates():
    with kortecx.open(":memory:", prices=list_price) as store:
        with store.record("answer") as run:
            run.usage(
                model="claude-sonnet-4-20250514",
                provider="anthropic",
                input_tokens=130_213,
                cached_tokens=128_955,
                cache_write_tokens=1253,
                output_tokens=100,
            )
        dollars = (5 * 3 + 128_955 * 0.3 + 1253 * 3.75 + 100 * 15) / 1e6
        assert store.state(run.id).usage.cost_usd == pytest.approx(dollars)


@pytest.mark.parametrize("provider", ["openai", "proxy.test", None])
def test_model_is_found_whoever_served_it(provider):
    call = ModelUsed(model="gpt-4o", provider=provider, input_tokens=1_000_000)
    assert list_price(call) == pytest.approx(2.5)


@pytest.mark.parametrize(
    "call",
    [
        ModelUsed(model="homemade", input_tokens=1, output_tokens=1),
        ModelUsed(model="gpt-4o"),
        ModelUsed(input_tokens=1, output_tokens=1),
        ModelUsed(model="gpt-4o", input_tokens=1, cached_tokens=5),
    ],
)
def test_what_cannot_be_priced_has_no_cost(call):
    assert list_price(call) is None


@pytest.mark.parametrize(
    ("provider", "model"),
    [
        ("api.groq.com", "llama-3.3-70b-versatile"),
        ("groq.chat", "llama-3.3-70b-versatile"),
        ("proxy.test", "groq/llama-3.3-70b-versatile"),
    ],
)
def test_provider_is_found_by_its_host_or_by_any_spelling(provider, model):
    known = ModelUsed(model="llama-3.3-70b-versatile", provider="groq", input_tokens=1000)
    call = ModelUsed(model=model, provider=provider, input_tokens=1000)
    assert list_price(call) == list_price(known) > 0
