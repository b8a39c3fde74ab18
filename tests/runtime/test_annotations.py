"""Annotations as frameworks read them, and as Python 3.14 lets people write them."""

import sys
import types
import typing

import kortecx

LAZY = """
import dataclasses, kortecx

@kortecx.step(ignore=("client",))
def count(client: OnlyForTypeCheckers) -> Later:
    return Later(1)

@kortecx.workflow
def total() -> int:
    return count(None).n

@dataclasses.dataclass
class Later:
    n: int
"""


def test_a_step_shows_the_type_hints_of_its_function():
    @kortecx.step
    def pay(amount: int) -> str: ...

    assert typing.get_type_hints(pay) == {"amount": int, "return": str}


if sys.version_info >= (3, 14):

    def test_an_unquoted_annotation_may_name_what_is_defined_later_or_never(monkeypatch):
        app = types.ModuleType("lazy_app")
        monkeypatch.setitem(sys.modules, app.__name__, app)
        exec(LAZY, vars(app))
        with kortecx.open(":memory:") as store:
            assert store.run(app.total).result() == 1
