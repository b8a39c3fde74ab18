"""What is exported is kept for good. `python -m tests.test_public_api` rewrites the pinned list."""

import importlib
import inspect
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import kortecx
from tests.support.processes import ROOT

PINNED = Path(__file__).with_name("public_api.txt")


def public_modules():
    """The API page says which modules are public."""
    names = re.findall(r"(?m)^\| `(kortecx[\w.]*)` \|", (ROOT / "docs" / "api.md").read_text())
    return [importlib.import_module(name) for name in names]


def signature(fn):
    try:
        parameters = inspect.signature(fn).parameters.values()
    except (TypeError, ValueError):
        return ""
    shown = []
    for p in parameters:
        if p.kind is p.VAR_KEYWORD and (options := re.search(r"Unpack\[.*?(\w+)\]", str(p))):
            shown += [f"{name}=" for name in fn.__globals__[options[1]].__annotations__]
        elif p.name != "self":
            stars = {p.VAR_POSITIONAL: "*", p.VAR_KEYWORD: "**"}.get(p.kind, "")
            shown.append(stars + p.name + "=" * (p.default is not p.empty))
    return f"({', '.join(shown)})"


def members(cls):
    for name in dir(cls):
        home = next((base for base in cls.__mro__ if name in vars(base)), object)
        fields = getattr(cls, "__struct_fields__", ())
        if (
            not name.startswith(("_", "test_"))
            and home.__module__.startswith("kortecx")
            and name not in fields
        ):
            member = getattr(cls, name)
            yield name + (signature(member) if inspect.isroutine(member) else "")


def surface():
    lines = []
    for module in public_modules():
        for name in module.__all__:
            thing, path = getattr(module, name), f"{module.__name__}.{name}"
            if inspect.isclass(thing):
                lines.append(
                    path + (signature(thing) if hasattr(thing, "__struct_fields__") else "")
                )
                lines += [f"{path}.{member}" for member in members(thing)]
            else:
                ours = getattr(thing, "__module__", "").startswith("kortecx")
                lines.append(path + (signature(thing) if ours else ""))
    client = kortecx.KxClient(":memory:")
    for name in members(kortecx.KxClient):
        if "(" not in name and type(space := getattr(client, name)).__module__.startswith(
            "kortecx"
        ):
            lines += [f"kortecx.KxClient.{name}.{member}" for member in members(type(space))]
    return sorted(lines)


def test_the_public_api_is_the_pinned_one():
    assert surface() == PINNED.read_text().splitlines()


def test_every_integration_is_on_the_api_page():
    import kortecx.integrations as package

    found = {m.name for m in pkgutil.iter_modules(package.__path__) if not m.name.startswith("_")}
    assert found <= {module.__name__.rpartition(".")[2] for module in public_modules()}


def test_decorators_keep_signatures_for_type_checkers(tmp_path):
    (tmp_path / "use.py").write_text("""
from typing import assert_type
import kortecx

@kortecx.step(retries=1)
def count(text: str) -> int: return len(text)

class Tools:
    @kortecx.step(ignore=("self",))
    async def search(self, query: str) -> list[str]: return [query]

@kortecx.workflow
async def flow(text: str) -> int:
    assert_type(await Tools().search(text), list[str])
    count(1)  # type: ignore[arg-type]
    return assert_type(count(text), int)

assert_type(kortecx.open().run(flow, {"text": "a"}).result(), int)
""")
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", "use.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in surface()))
