from kortecx import facts, views
from tests.support.given import Given


def two_runs():
    a = Given()
    return a, Given(run_id="b" * 32, values=a.values)


def test_diff_says_where_runs_part_and_what_changed():
    a, b = two_runs()
    for run, tone, tokens in [(a, "brief", 10), (b, "kind", 25)]:
        run.step("search", {"q": "tides"})
        run.step("draft", {"prompt": f"You write.\nBe {tone}."}, result=f"So {tone}")
        run.add(facts.ModelUsed(input_tokens=tokens))
    a.step("publish")
    b.step("review")

    diff = views.diff(a.entries, b.entries, a.load)

    assert [(s.name, s.change) for s in diff.steps] == [
        ("search", "same"),
        ("draft", "changed"),
        ("publish", "removed"),
        ("review", "added"),
    ]
    assert (diff.same, diff.first_difference) == (False, 1)
    assert diff.steps[1].input_diff == " prompt: |\n   You write.\n-  Be brief.\n+  Be kind."
    assert diff.steps[1].output_diff == "-So brief\n+So kind"
    assert (diff.delta.input_tokens, diff.delta.cost_usd) == (15, None)


def test_branches_that_started_in_another_order_are_the_same():
    a, b = two_runs()
    for run, order in [(a, "xyz"), (b, "zxy")]:
        for item in order:
            run.step("fetch", {"item": item}, result=item)
    assert views.diff(a.entries, b.entries, a.load).same


def test_a_difference_that_text_cannot_show_is_still_reported():
    a, b = two_runs()
    a.step("make", result=[1])
    b.step("make", result=(1,))
    (step,) = views.diff(a.entries, b.entries, a.load).steps
    assert step.change == "changed"
    assert "differ only in type" in step.output_diff


def test_a_change_far_into_a_long_text_is_found():
    old = [f"line {n}" for n in range(5_000)]
    new = [*old[:4_000], "changed", *old[4_001:]]
    assert "-line 4000\n+changed" in views.text_diff("\n".join(old), "\n".join(new))


def used(dollars):
    return facts.ModelUsed(input_tokens=100, cost_usd=dollars)


def priced_run(run_id, research, write):
    """`research` is what that step cost, or how it was reused."""
    run = Given(run_id=run_id)
    for number, (name, how) in enumerate([("research", research), ("write", write)]):
        step = str(number) * 64
        run.add(facts.Proposed(step, name, call=name))
        if isinstance(how, dict):
            run.add(facts.Reused(step, None, **how))
        else:
            run.add(facts.ModelUsed(step, input_tokens=100, cost_usd=how))
            run.add(facts.Committed(step))
    return run.entries


def test_a_dearer_model_costs_more_although_the_rerun_spent_less():
    a = priced_run("a" * 32, 1.0, 0.1)
    b = priced_run("b" * 32, {"from_run": "a" * 32, "saved": (used(1.0),)}, 0.3)
    diff = views.diff(a, b)
    assert (diff.delta.cost_usd, diff.delta.input_tokens) == (0.2, 0)
    assert (diff.b.fresh_usage.cost_usd, diff.b.usage.cost_usd) == (1.3, 0.3)
    assert (diff.steps[0].b.fresh_usage.cost_usd, diff.steps[0].b.usage) == (1.0, None)


def test_a_rerun_that_did_not_note_its_saving_is_traced_through_its_sources():
    runs = {"a" * 32: priced_run("a" * 32, 1.0, 0.1)}
    runs["b" * 32] = priced_run("b" * 32, {"from_run": "a" * 32}, 0.3)
    last = priced_run("c" * 32, {"from_run": "b" * 32}, {"from_run": "b" * 32})
    usage = views.fresh_usage(last, runs.get)
    assert (usage.total.cost_usd, usage.spent.cost_usd) == (1.3, 0)

    runs["a" * 32] = []
    assert views.fresh_usage(last, runs.get).total.cost_usd is None
