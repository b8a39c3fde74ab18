"""Declaring facts of one's own."""

import subprocess
import sys
from dataclasses import dataclass

import pytest

import kortecx
from kortecx.errors import InvalidInput
from kortecx.facts import Own, kind_of


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (["committed"], {}, "kortecx's own"),
        (["gap"], {}, "kortecx's own"),
        ([""], {}, "letters, digits"),
        (["a b"], {}, "letters, digits"),
        (["a\n"], {}, "letters, digits"),
        (["a" * 129], {}, "128"),
        ([dict], {}, "Give dict a tag"),
        (["a.b"], {"version": 0}, "from 1 up"),
        (["a.b"], {"upgrade": lambda fields, version: fields}, "version 1"),
        (["a.b"], {"version": 2, "upgrade": lambda fields: fields}, r"upgrade\(fields, version\)"),
    ],
)
def test_a_bad_declaration_is_refused(arguments, options, message):
    with pytest.raises(InvalidInput, match=message):
        kortecx.fact(*arguments, **options)


def test_a_class_without_fields_is_refused_with_the_likely_cause():
    with pytest.raises(InvalidInput, match="above @dataclass"):

        @dataclass
        @kortecx.fact("declared.upside_down")
        class UpsideDown:
            key: str


def test_two_classes_cannot_share_a_tag_but_one_may_be_defined_again():
    def define():
        @kortecx.fact("declared.twice")
        @dataclass
        class First:
            key: str

        return First

    assert define() is not define()
    with pytest.raises(InvalidInput, match=r"Second and .*First both have the tag"):

        @kortecx.fact("declared.twice")
        @dataclass
        class Second:
            key: str


def test_a_stored_own_fact_cannot_pass_for_a_built_in_one():
    assert kind_of(Own("memory.saved")) == "memory.saved"
    assert kind_of(Own("cancel_requested")) == "own"


def test_a_script_that_is_also_the_app_has_one_class_for_each_fact(tmp_path):
    (tmp_path / "agent.py").write_text("""
from dataclasses import dataclass
import kortecx

@kortecx.fact("agent.saved")
@dataclass
class Saved:
    key: str

if __name__ == "__main__":
    store = kortecx.open(":memory:", app="agent.py")
    with store.record("r") as run:
        run.append(Saved("a"))
    assert isinstance(store.entries(run.id)[1].fact, Saved)
""")
    subprocess.run([sys.executable, "agent.py"], cwd=tmp_path, check=True)


def test_declaring_and_folding_load_no_storage():
    program = """
import sys
from dataclasses import dataclass
import kortecx
from kortecx.facts import Entry, fact
from kortecx.fold import projection

assert (kortecx.fact, kortecx.projection) == (fact, projection)

@fact("a.saved")
@dataclass
class Saved:
    key: str

count = projection(initial=0, kinds=[Saved])(lambda state, entry: state + 1)
assert count.fold([Entry(1, "run", Saved("a"))]) == 1
print([name for name in sys.modules if "storage" in name or "sqlite" in name or "runtime" in name])
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout == "[]\n", done.stderr
