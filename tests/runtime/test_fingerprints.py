"""Each case is one module, loaded with two values for `X`, and re-run from one to the other."""

import sys
import textwrap
import types

import pytest

import kortecx
from kortecx.errors import NotFound

HEAD = """
import dataclasses, enum, functools, logging, re, string, types
from kortecx import step, workflow
"""
TAIL = "\n@workflow\ndef flow(): work()\n"

CHANGES = {
    "code": "@step\ndef work(): return X",
    "default": "@step\ndef work(n=X): return n",
    "keyword default": "@step\ndef work(*, n=X): return n",
    "constant": "N = X\n@step\ndef work(): return N",
    "constant in a comprehension": "N = X\n@step\ndef work(): return [N for _ in 'a']",
    "nested constant": "N = {'a': [{X}]}\n@step\ndef work(): return len(N)",
    "one key": "N = {'a': X}\n@step\ndef work(): return N['a']",
    "helper of a helper": "def a(): return X\ndef b(): return a()\n@step\ndef work(): return b()",
    "cached helper": "@functools.cache\ndef a(): return X\n@step\ndef work(): return a()",
    "partial": "a = functools.partial(str, X)\n@step\ndef work(): return a()",
    "captured value": "def make(n): return step(lambda: n)\nwork = make(X)",
    "class constant": "class C: n = X\n@step\ndef work(): return C.n",
    "method": "class C:\n def m(self): return X\n@step\ndef work(): return C().m()",
    "instance": "class C:\n def __init__(s, n): s.n = n\nc = C(X)\n@step\ndef work(): return c.n",
    "whole instance": """
        @dataclasses.dataclass(slots=True)
        class C: n: object
        c = C(X)
        @step
        def work(): return repr(c)
    """,
    "own class": """
        class C:
            n = X
            @step(ignore="self")
            def work(self): return self.n
        work = C().work
    """,
    "enum": "class E(enum.Enum): A = X\n@step\ndef work(): return E.A.value",
    "pattern": "P = re.compile(str(X))\n@step\ndef work(): return bool(P.match('1'))",
    "template": "T = string.Template(str(X))\n@step\ndef work(): return T.substitute()",
    "bound method of text": "F = str(X).format\n@step\ndef work(): return F()",
    "another step's function": "@step\ndef a(): return X\n@step\ndef work(): return a.fn()",
    "key beside a tally": "s = {'n': 0, 'p': X}\n@step\ndef work(): s['n'] += 1; return s['p']",
    "namespace": "s = types.SimpleNamespace(k=X)\n@step\ndef work(): return str(s)",
    "attribute that shares a name with one it sets": """
        settings = types.SimpleNamespace(model=X)
        @step
        def work():
            request = types.SimpleNamespace()
            request.model = settings.model
    """,
    "method of an argument": """
        class Doc:
            def render(self): return X
        @step(ignore="doc")
        def work(doc: Doc = None): return doc and doc.render()
    """,
    "constant of a subclass": """
        class Base:
            @step(ignore="self")
            def work(self): return self.n
        class Writer(Base): n = X
        work = Writer().work
    """,
    "version": "@step(version=str(X))\ndef work(): pass",
}
NO_CHANGES = {
    "comment and lines": "# X\n" + "@step\ndef work(): return 1",
    "unused constant": "N = X\n@step\ndef work(): return 1",
    "another key": "N = {'a': 0, 'b': X}\n@step\ndef work(): return N['a']",
    "another method": "class C:\n def a(s): pass\n def b(s): return X\n@step\ndef work(): C().a()",
    "retries": "@step(retries=int(X) + isinstance(X, bool))\ndef work(): pass",
    "log": "calls = [X]\n@step\ndef work(): calls.append(1)",
    "tally": "calls = {'n': X}\n@step\ndef work(): calls['n'] += 1",
    "tally by get": "c = {'n': X, 'm': X}\n@step\ndef work(): c['n'] = c.get('n', 0) + 1",
    "log as a default": "c = [X]\n@step\ndef work(c=c): c.append(1)",
    "bound append": "note = [X].append\n@step\ndef work(): note(1)",
    "logger": "log = logging.getLogger(str(X))\n@step\ndef work(): log.debug(__name__)",
    "another method's counter": """
        class Fake:
            def __init__(self, n): self.drafts = self.reviews = n
            def draft(self): self.drafts += 1
            def review(self): self.reviews += 1
        fake = Fake(X)
        @step
        def work(): fake.draft()
    """,
    "global counter": "n = X\n@step\ndef work():\n global n\n n += 1",
    "cache in a helper": "c = {0: X}\ndef a(k): c[k] = 2\n@step\ndef work(): return a(1)",
    "counter on an object": """
        class Model:
            def __init__(self, n): self.calls, self.seen = n, [n]
            def __call__(self):
                self.calls += 1
                self.seen.append(1)
        model = Model(X)
        @step
        def work(): model()
    """,
}


def load(monkeypatch, source, x):
    module = types.ModuleType("prompted")
    monkeypatch.setitem(sys.modules, "prompted", module)
    exec(HEAD + textwrap.dedent(source).replace("X", x) + TAIL, vars(module))
    return module.flow


def executed_after_change(monkeypatch, source, before, after):
    with kortecx.open(":memory:") as store:
        run = store.run(load(monkeypatch, source, before))
        run.result()
        store.start(load(monkeypatch, "\n\n" + source, after))
        return store.rerun(run.id).executed


@pytest.mark.parametrize("case", CHANGES)
@pytest.mark.parametrize(("after", "executed"), [("1", 0), ("2", 1), ("True", 1), ("1.0", 1)])
def test_a_change_that_a_step_reaches_recomputes_it(monkeypatch, case, after, executed):
    assert executed_after_change(monkeypatch, CHANGES[case], "1", after) == executed


@pytest.mark.parametrize("case", NO_CHANGES)
def test_a_change_that_it_does_not_reach_or_makes_itself_does_not(monkeypatch, case):
    assert executed_after_change(monkeypatch, NO_CHANGES[case], "1", "2") == 0


def test_a_file_that_a_step_depends_on_counts(memory, tmp_path):
    prompt = tmp_path / "prompt.txt"
    work = kortecx.step(lambda: 1, name="work", depends=[prompt])
    flow = kortecx.workflow(lambda: work())
    with pytest.raises(NotFound, match=r"prompt\.txt"):
        memory.run(flow, key="k")
    prompt.write_text("one")
    run = memory.run(flow, key="k")
    assert memory.rerun(run.id).executed == 0
    prompt.write_text("two")
    assert memory.rerun(run.id).executed == 1


@pytest.mark.parametrize(
    "body",
    [
        "import prompts\n@step\ndef work(): return prompts.A",
        "@step\ndef work():\n from prompts import A\n return A",
    ],
)
def test_a_neighbouring_module_counts_but_not_its_other_names_or_the_hash_seed(deployment, body):
    deployment.deploy(body + TAIL)
    prompts = deployment.folder / "prompts.py"
    prompts.write_text("A = {'x', 'y', 'z'}\nB = 1")
    run_id = deployment.do("print(store.run(flow).id)", PYTHONHASHSEED="1")
    again = f"print(store.rerun({run_id!r}).executed)"
    prompts.write_text("A = {'x', 'y', 'z'}\nB = 2")
    assert deployment.do(again, PYTHONHASHSEED="2") == "0"
    prompts.write_text("A = {'x', 'y'}\nB = 2")
    assert deployment.do(again) == "1"


def test_the_code_that_is_loaded_counts_and_not_the_file(deployment):
    deployment.deploy("@step\ndef work(): return 1" + TAIL)
    edit = "p = pathlib.Path('app.py'); p.write_text(p.read_text().replace('return 1', 'return 2'))"
    run_id = deployment.do(f"{edit}; print(store.run(flow).id)")
    assert deployment.do(f"print(store.rerun({run_id!r}).executed)") == "1"
