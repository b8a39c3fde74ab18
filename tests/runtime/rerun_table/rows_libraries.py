"""Rows about what lies inside libraries: their settings, patches to them, and their C code."""

import textwrap
from dataclasses import replace

from tests.runtime.rerun_table.row import Row


def installed(compiled=(), **modules):
    """The files of libraries. `a__b` stands for the module `a.b`."""
    files = {"installed.py": "import os, sys; sys.path.append(os.path.abspath('site-packages'))"}
    for name, text in modules.items():
        package, _, module = name.partition("__")
        files[f"site-packages/{package}/{module or '__init__'}.py"] = textwrap.dedent(text)
        about = f"site-packages/{package}-1.dist-info"
        files[f"{about}/METADATA"] = f"Name: {package}\nVersion: 1\n"
        files[f"{about}/RECORD"] = f"{package}/_c.abi3.so,,\n" if package in compiled else ""
    return files


# No name in it says that it is a setting.
TALKER = {
    "talker": """
        from talker import core
        from talker.core import KNOBS, Engine, after, ask, mood, size, swap, whisper
        def turbo(level): core.shift(level)
    """,
    "talker__core": """
        import os, pprint
        heat = "low"
        _tone = _gear = _voice = None
        _place = {"region": os.environ.get("TALKER_REGION")}
        _hooks = []
        _answers = {}
        _asked = 0
        KNOBS = {}
        class Engine:
            flavour = "plain"
            _pace = None
            @classmethod
            def hurry(cls, pace):
                cls._pace = pace
                return cls
            def run(self, text): return text
        class _Mood:
            colour = None
            def turn(self, to): self.now = to
        mood = _Mood()
        _SIZES = {'big': 'LARGE'}
        def size(word): return _SIZES[word]
        def whisper(tone):
            global _tone
            _tone = tone
        def shift(gear):
            global _gear
            _gear = gear
        def swap(voice): return _exchange(voice)
        def _exchange(voice):
            global _voice
            was, _voice = _voice, voice
            return was
        def after(hook):
            _hooks.append(hook)
            return hook
        def _remembered(text):
            if text not in _answers:
                _answers[text] = text.upper()
            return _answers[text]
        def ask(text):
            global _asked
            _asked += 1
            return Engine().run(_remembered(text)) + _Reply().text()
        class _Reply:
            def text(self):
                state = [heat, _tone, _gear, _voice, _place, KNOBS, vars(mood), mood.colour]
                hooked = [hook() for hook in _hooks]
                return pprint.pformat([*state, *hooked, Engine.flavour, Engine._pace])
    """,
}
READ_IN_C = """
    def read(path):
        import ctypes
        libc = ctypes.CDLL(None)
        text = ctypes.create_string_buffer(8)
        libc.read(libc.open(path, 0), text, 3)
        return text.value.decode()
"""


def set_up(*lines, calls="talker.ask(x)", env=None, why=None):
    """A row whose step is the same before and after, and whose start-up code is not."""
    imports = "import installed, calendar, json, mimetypes, os, pprint, textwrap, talker, wrapper"
    body = "".join(f"    {line}\n" for line in lines)
    wrapper = "def ask(text):\n    import talker\n    return talker.ask(text)"
    return Row(
        f"""
        {imports}
        import startup
        startup.start()
        @step
        def work(x): return {calls}
        """,
        files={
            **installed(**TALKER, wrapper=wrapper),
            "startup.py": f"{imports}\nfrom unittest import mock\ndef start():\n{body}",
        },
        env=env or {},
        why=why,
    )


def with_helper(call, helper):
    """A row that is set up by a module which does not import the library."""
    row = set_up("import helpers", f"helpers.{call}")
    return replace(row, files={**row.files, "helpers.py": helper})


def configured(statement, name):
    """A row whose setting is named only outside the code."""
    load = "chosen = json.loads(os.environ['CHOSEN'])"
    return set_up(load, statement, env={"CHOSEN": f'{{"{name}": "@@"}}'})


def behind(front, why="it uses engine", **more):
    """A row whose step calls a library that is all Python, and has a file read in C."""
    files = installed(compiled=["engine"], front=front, engine=READ_IN_C, **more)
    app = """
        import installed, front
        @step
        def work(x): return front.read(b"index.bin")
    """
    return Row(app, files={**files, "index.bin": "@@"}, why=why)


def started(head, start, calls, **more):
    """A row whose `start` function runs on import."""
    body = textwrap.indent(start, "    ")
    return Row(f"{head}\ndef start():\n{body}\nstart()\n@step\ndef work(x): return {calls}", **more)


def beside_an_edit(head, calls, edited="text + '@@'", **more):
    return Row(
        f"""
        {head}
        @step
        def work(x): return {calls}
        @step
        def edited(text): return {edited}
        @workflow
        def flow(): return edited(str([work("x"), work("y")]))
        """,
        files=installed(**TALKER),
        **more,
    )


OPENAI = "import openai; client = openai.OpenAI(api_key='key', base_url='http://localhost:1')"
DIGITS = {"before": "1", "after": "2"}
FILLS_KB = """
db = sqlite3.connect("kb.db")
db.executescript("drop table if exists p; create table p(t); insert into p values ('@@')")
db.close()
os.utime("kb.db", (0, sum(b"@@")))"""
POOLED = """
    import asyncio, concurrent.futures, pathlib
    _pool = concurrent.futures.ThreadPoolExecutor(1)
    _pool.submit(int).result()
    def read(path): return _pool.submit(pathlib.Path(path).read_text).result()
    async def aread(path):
        return await asyncio.get_running_loop().run_in_executor(None, pathlib.Path(path).read_text)
"""

CHANGED = {
    "a file that NumPy reads": started(
        "import numpy", "Path('a.bin').write_text('@@')", "numpy.fromfile('a.bin', 'u1').tolist()"
    ),
    "a database that SQL attaches": started(
        "import sqlite3\ndef ask():\n    db = sqlite3.connect(':memory:')\n"
        "    db.execute('ATTACH DATABASE ? AS kb', ['kb.db'])\n"
        "    return db.execute('select t from kb.p').fetchall()",
        FILLS_KB,
        "ask()",
        why="it uses sqlite3",
    ),
    "a database that a library opens on its own thread": Row(
        f"import aiosqlite, sqlite3{FILLS_KB}"
        + textwrap.dedent("""
            @step
            async def work(x):
                async with aiosqlite.connect("kb.db") as reader:
                    return list(await reader.execute_fetchall("select t from p"))
            @workflow
            async def flow(): return await work("x")
        """),
        why="kb.db changed",
    ),
    "a file that a library reads in its own pool": Row(
        """
        import installed, pooled
        @step
        def work(x): return pooled.read("a.txt")
        """,
        files={**installed(pooled=POOLED), "a.txt": "@@"},
        why="a.txt changed",
    ),
    "a file that a library reads in the event loop's pool": Row(
        """
        import installed, pooled
        @step
        async def work(x): return await pooled.aread("a.txt")
        @workflow
        async def flow(): return await work("x")
        """,
        files={**installed(pooled=POOLED), "a.txt": "@@"},
        why="a.txt changed",
    ),
    "a constructor that a subclass of YAML's is given": started(
        "import yaml",
        "yaml.SafeLoader.add_constructor('!a', lambda loader, node: '@@')",
        "yaml.safe_load('!a b')",
    ),
    "a representer that YAML hands on to a class": started(
        "import yaml",
        "yaml.add_representer(int, lambda dumper, n: dumper.represent_str('@@'))",
        "yaml.dump(1)",
    ),
    "an adapter of sqlite3": started(
        "import sqlite3",
        "sqlite3.register_adapter(set, lambda value: '@@')",
        "sqlite3.connect(':memory:').execute('select ?', [{1}]).fetchall()",
    ),
    "how NumPy treats errors": started(
        "import numpy",
        "numpy.seterr(divide='@@')",
        "numpy.geterr()['divide']",
        before="warn",
        after="ignore",
    ),
    "the limit of a CSV field": started(
        "import csv", "csv.field_size_limit(@@000)", "csv.field_size_limit()", **DIGITS
    ),
    "a function's defaults": started(
        "import textwrap", "textwrap.fill.__defaults__ = (@@,)", "textwrap.fill('abc')", **DIGITS
    ),
    "a function's code": set_up(
        "textwrap.dedent.__code__ = (lambda text: '@@').__code__", calls="textwrap.dedent(x)"
    ),
    "a setting of a class that is not named": set_up("type(talker.mood).colour = '@@'"),
    "a setting of a module that is handed over": set_up(
        "def tune(module): module._tone = '@@'", "tune(talker.core)"
    ),
    "a setting that a method assigns": set_up(
        "class App:", "    def __init__(self): talker.core._tone = '@@'", "App()"
    ),
    "a library's function that is made a setting": set_up(
        "talker.whisper({'one': min, 'two': max}['@@'])"
    ),
    "C code that a library imports": behind("from engine import read"),
    "C code that a library imports in a function": behind(
        "def read(path):\n    import engine\n    return engine.read(path)"
    ),
    "C code that a library imports by name": behind(
        "import importlib\ndef read(path): return importlib.import_module('engine').read(path)"
    ),
    "C code two libraries down": behind(
        "import middle\ndef read(path): return middle.read(path)",
        middle="import engine\ndef read(path): return engine.read(path)",
    ),
    "C code that a library loads with ctypes": behind(READ_IN_C, why="it uses front"),
    "a setting in a submodule": set_up("talker.core.heat = '@@'", why="talker.core"),
    "a private setting": set_up("talker.core._tone = '@@'"),
    "a private setting that was not set before": replace(
        set_up("talker.core._@@ = 'set'"), before="unused", after="tone"
    ),
    "a setting whose name is computed": set_up("setattr(talker.core, 'he' + 'at'.lower(), '@@')"),
    "settings that a loop sets on a module": configured(
        "for name in chosen: setattr(talker.core, name, chosen[name])", "_tone"
    ),
    "settings that a loop sets on a class": configured(
        "for name in chosen: setattr(talker.Engine, name, chosen[name])", "flavour"
    ),
    "settings that update a module's vars": configured("vars(talker.core).update(chosen)", "_tone"),
    "settings that update a module's dict": configured(
        "talker.core.__dict__.update(chosen)", "_tone"
    ),
    "a setting of a module that is handed to another module": with_helper(
        "tune(talker.core)", "def tune(module): module._tone = '@@'"
    ),
    "a setting of a class that is handed to another module": with_helper(
        "tune(talker.Engine)", "def tune(cls): cls.flavour = '@@'"
    ),
    "a setting among a function's globals": set_up("talker.ask.__globals__['_tone'] = '@@'"),
    "a function that sets, named in quotes": set_up("getattr(talker, 'whisper')('@@')"),
    "a table of settings": set_up("talker.KNOBS['a'] = '@@'"),
    "a setting that is no longer made": replace(
        set_up("@@"), before="talker.KNOBS['a'] = 1", after="pass", why="KNOBS"
    ),
    "a class's setting that is no longer made": replace(
        set_up("@@"), before="talker.Engine.flavour = 1", after="pass", why="Engine.flavour"
    ),
    "a hook that is no longer registered": replace(
        set_up("@@"), before="talker.after(lambda: 1)", after="pass"
    ),
    "a class's setting": set_up("talker.Engine.flavour = '@@'"),
    "a function that sets": set_up("talker.whisper(os.environ['TONE'])", env={"TONE": "@@"}),
    "a function that has another set": set_up("talker.turbo('@@')"),
    "a function that sets and returns": set_up("return talker.swap('@@')"),
    "a decorator that registers": set_up("@talker.after", "def hook(): return '@@'"),
    "a class method that sets": set_up("talker.Engine.hurry('@@')"),
    "a method that sets": set_up("talker.mood.turn('@@')"),
    "a variable that a library put in a table": set_up("pass", env={"TALKER_REGION": "@@"}),
    "a setting of a library behind another": set_up("talker.whisper('@@')", calls="wrapper.ask(x)"),
    "a MIME type that a function registers": set_up(
        "mimetypes.add_type('text/@@', '.prompt')", calls="mimetypes.guess_type('a.prompt')[0]"
    ),
    "a class's setting in the standard library": set_up(
        "calendar.HTMLCalendar.cssclass_month = '@@'",
        calls="calendar.HTMLCalendar().formatmonth(2020, 1)",
    ),
    "a patched function": set_up("textwrap.dedent = lambda text: '@@'", calls="textwrap.dedent(x)"),
    "a patch that was not there before": set_up(
        "if '@@' == 'two': textwrap.dedent = lambda text: ''", calls="textwrap.dedent(x)"
    ),
    "a patch that is gone": set_up(
        "if '@@' == 'one': textwrap.dedent = lambda text: ''", calls="textwrap.dedent(x)"
    ),
    "a patched method": set_up("talker.Engine.run = lambda self, text: '@@'"),
    "a patch of what a library calls": set_up("pprint.pformat = lambda value: '@@'"),
    "a patch by mock": set_up("mock.patch('talker.core.Engine.run', return_value='@@').start()"),
    "a patch by a partial": set_up(
        "import functools",
        "textwrap.indent = functools.partial(textwrap.indent, prefix='@@')",
        calls="textwrap.indent(x)",
    ),
    "a patch by a partial method": set_up(
        "import functools",
        "talker.Engine.run = functools.partialmethod(lambda self, first, text: first, '@@')",
    ),
    "a method that is given other defaults": set_up(
        "import functools",
        "cls = textwrap.TextWrapper",
        "cls.__init__ = functools.partialmethod(cls.__init__, initial_indent='@@')",
        calls="textwrap.fill(x)",
    ),
    "a patch whose name is computed": set_up(
        "setattr(textwrap, 'DEDENT'.lower(), lambda text: '@@')", calls="textwrap.dedent(x)"
    ),
    "one library function put in place of another": set_up(
        "textwrap.dedent = {'one': json.dumps, 'two': os.path.normpath}['@@']",
        calls="textwrap.dedent(x)",
    ),
    "a patch that the workflow makes between two calls": Row("""
        import textwrap
        from unittest import mock
        @step
        def work(x): return textwrap.fill(x)
        @workflow
        def flow():
            first = work("x")
            with mock.patch.object(textwrap.TextWrapper, "fill", lambda self, text: "@@"):
                return first, work("y")
    """),
    "a patch that one step makes for the next": Row("""
        import textwrap
        @step
        def prepare(): textwrap.dedent = lambda text: text * 2
        @step
        def work(x): return textwrap.dedent("@@")
        @workflow
        def flow():
            prepare()
            return work("x")
    """),
    "a patch of an SDK's class": Row(f"""
        {OPENAI}
        def start(): type(client.chat.completions).create = lambda self: "@@"
        start()
        @step
        def work(x): return client.chat.completions.create()
    """),
    "a patch of an SDK's client": Row(f"""
        {OPENAI}
        def start(): client.chat.completions.create = lambda: "@@"
        start()
        @step
        def work(x): return client.chat.completions.create()
    """),
    "the default client of the Agents SDK": Row("""
        import agents, openai
        def start():
            client = openai.AsyncOpenAI(api_key="key", base_url="http://localhost/@@")
            agents.set_default_openai_client(client, use_for_tracing=False)
        start()
        @step
        def work(x): return str(agents.OpenAIProvider().get_model("m")._client.base_url)
    """),
    "a CSV dialect that a function registers": Row(
        """
        import csv
        def start(): csv.register_dialect("ours", delimiter="@@")
        start()
        @step
        def work(x): return list(csv.reader(["a,b;c"], "ours"))
        """,
        before=",",
        after=";",
    ),
}

UNCHANGED = {
    "a library with a cache and a counter": beside_an_edit(
        "import installed, talker; talker.whisper('soft')", "talker.ask(x)"
    ),
    "a library with a cache, whose settings a loop sets": beside_an_edit(
        "import installed, talker; [setattr(talker.core, name, 1) for name in ['_tone']]",
        "talker.ask(x)",
    ),
    "CSV with its first dialect removed": beside_an_edit(
        "import csv; csv.unregister_dialect('excel')", "list(csv.reader([x], 'unix'))"
    ),
    "a patch that stays": beside_an_edit(
        "import textwrap; (lambda: setattr(textwrap, 'dedent', lambda text: text))()",
        "textwrap.dedent(x)",
    ),
    "an edit that uses more of a library": replace(
        beside_an_edit("import string", "string.hexdigits + x", edited="text + string.@@"),
        before="digits",
        after="punctuation",
    ),
    "an edit that calls more of a library": beside_an_edit(
        "import installed, talker",
        "talker.ask(x)",
        edited="text + talker.@@('big')",
        before="ask",
        after="size",
    ),
    "an attribute of self that is named like an SDK's setting": beside_an_edit(
        f"{OPENAI}\n        class Job:\n            def __init__(self): self.@@ = 1",
        "bool(openai.OpenAI)",
        edited="text + str(vars(Job()))",
        after="timeout",
    ),
    "an attribute of self that is named like a library's constant": beside_an_edit(
        "import string\n        class Job:\n            def __init__(self): self.@@ = 1",
        "string.capwords(x)",
        edited="text + str(Job().__getstate__())",
        after="digits",
    ),
    "an attribute that is named like one in a corner of a library": beside_an_edit(
        "import pandas\n        def mark(job): job.@@ = 1; return str(job.__dir__()[0])",
        "pandas.DataFrame({x: [1]}).to_csv()",
        edited="text + mark(lambda: 0)",
        after="name",
    ),
    "an edit in a package of the project that has no __init__.py": Row(
        """
        import installed, talker
        from ours import texts
        @step
        def work(x): return talker.ask(x)
        @step
        def edited(text): return texts.sign(text)
        @workflow
        def flow(): return edited(work("x"))
        """,
        files={**installed(**TALKER), "ours/texts.py": "def sign(text): return text + '@@'"},
    ),
    "an edit that no longer reads a library's table": beside_an_edit(
        "import installed, talker",
        "talker.ask(x)",
        edited="text + str(@@)",
        before="talker.KNOBS",
        after="0",
    ),
    "cachetools": beside_an_edit("import cachetools", "len(cachetools.LRUCache(1))"),
    "an SDK's resources": beside_an_edit(OPENAI, "bool(client.chat.completions.create)"),
    "pandas": beside_an_edit("import pandas", "pandas.DataFrame({x: [1]}).to_csv()"),
    "dateutil": beside_an_edit("from dateutil import parser", "parser.parse('1 May 2020').day"),
    "jsonschema": beside_an_edit("import jsonschema", "jsonschema.validate(x, {'type': 'string'})"),
    "Markdown": beside_an_edit("import markdown_it", "markdown_it.MarkdownIt().render(x)"),
    "JSON web tokens": beside_an_edit("import jwt", "jwt.encode({x: 1}, 'secret' * 8)"),
    "Click": beside_an_edit("import click", "click.style(x, bold=True)"),
    "TOML": beside_an_edit("import tomlkit", "tomlkit.dumps({x: 1})"),
    "much of the standard library": beside_an_edit(
        "import base64, csv, hashlib, mimetypes, tempfile, urllib.parse, uuid",
        "[mimetypes.guess_type(x), urllib.parse.quote(x), bool(tempfile.gettempdir()),"
        " hashlib.md5(base64.b64encode(b'')).hexdigest(), *csv.reader([x]), bool(uuid.uuid4())]",
    ),
}
