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
