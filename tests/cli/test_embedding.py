"""Own facts, projections, subscriptions and search, as `kx` shows them."""

import shlex

from tests.support import own
from tests.support.own import Saved, recorded

APP = f"--app {own.__name__}"


def test_events_and_the_record_show_an_own_facts_fields_as_text(either, store):
    recorded(store, Saved("tide", "at \x1b[31mnoon"))
    line = either("events --instance latest --kind test.saved").row("test.saved")
    assert '"key": "tide"' in line
    assert "\x1b" not in line
    assert "tide" in either("record latest").row("test.saved")


def test_projection_shows_a_state_of_the_store_or_of_a_run_at_any_seq(kx, store):
    first = recorded(store, Saved("tide", "noon"))
    recorded(store, Saved("wind", "west"))
    assert kx(f"projection --name memory {APP}").out.splitlines() == [
        "memory  the whole store, at seq 6",
        'tide: "noon"',
        'wind: "west"',
    ]
    assert kx(f"projection latest --name memory {APP} --json").json["state"] == {"wind": "west"}
    assert kx(f"projection --name memory {APP} --instance {first} --at-seq 1 --json").json == {
        "name": "memory",
        "instance_id": first,
        "seq": 1,
        "state": {},
    }


def test_a_projection_that_is_unknown_or_fails_gets_one_sentence(kx, store, folder):
    recorded(store)
    (folder / "broken.py").write_text(
        "import kortecx\nbroken = kortecx.projection(initial=0, name='broken')(lambda s, e: 1 / s)"
    )
    unknown = kx("projection --name memory", code=None)
    failed = kx("projection --name broken --app broken.py", code=None)
    assert unknown.code == failed.code == 1
    assert "The projections are telemetry" in unknown.err
    assert "broken failed at seq 1 (run_registered" in failed.err
    assert "Traceback" not in failed.err


def test_subscriptions_are_listed_and_removed_and_a_prune_says_what_they_keep(either, store):
    with store.subscribe("mailer", kinds=[Saved]):
        recorded(store, Saved("tide"))
    assert either("subscriptions list").row("mailer") == "mailer 0 1 test.saved"
    assert "a subscription has not read them: 1" in either("prune --older-than 0s --yes").err
    either("subscriptions remove mailer")
    assert either("prune --older-than 0s --yes --json").json["runs"] == 1


def test_runs_are_found_and_listed_with_their_input_and_answer(either, store):
    with store.record("support", args={"question": "Where & when?"}) as run:
        run.step("search").fail("timed out")
        run.finish('在東京 100% "sure"')
    recorded(store)

    def found(filters):
        return [row["instance_id"] for row in either(f"runs list {filters} --json").json["runs"]]

    assert found(f"--contains {shlex.quote('100% ' + chr(34))}") == [run.id]
    assert found("--contains 'e & w' --since 1h --no-reruns --name SUPP") == [run.id]
    assert found("--failed-step search --until 2999-01-01T00:00+09:00") == [run.id]
    assert found("--until 1h") == []
    assert 'Where & when? 在東京 100% "sure"' in either("runs list --contains 東京").row(run.id)
    assert "ISO 8601" in either("runs list --since soon", code=None).err
