"""Edits to code, and to the data that it holds."""

from tests.runtime.rerun_table.row import Row

CHANGED = {
    "the step's own text": Row(
        """
        @step
        def work(x): return "@@" + x
        """,
        why="its code changed",
    ),
    "an attribute of a settings object": Row(
        """
        @dataclasses.dataclass
        class Settings:
            model: str = "@@"
        settings = Settings()
        @step
        def work(x): return settings.model
        """,
        before="gpt-4.1",
        after="gpt-5.1",
        why="settings.model changed",
    ),
    "a helper in another module": Row(
        """
        import prompts
        @step
        def work(x): return prompts.render(x)
        """,
        files={"prompts.py": "def render(x): return '@@' + x"},
        why="render changed",
    ),
    "a module imported inside the step": Row(
        """
        @step
        def work(x):
            from late import words
            return words.WORD
        """,
        files={"late/__init__.py": "#", "late/words.py": "WORD = '@@'"},
    ),
    "a dotted import inside the step": Row(
        """
        @step
        def work(x):
            import late.words
            return late.words.WORD
        """,
        files={"late/__init__.py": "#", "late/words.py": "WORD = '@@'"},
    ),
    "a module imported by its name": Row(
        """
        import importlib
        @step
        def work(x): return importlib.import_module("plu" + x.replace("x", "gin")).WORD
        """,
        files={"plugin.py": "WORD = '@@'"},
        why="it uses import_module, and plugin.py changed",
    ),
    "a global looked up by its name": Row(
        """
        PROMPT_x = "@@"
        @step
        def work(x): return globals()["PROMPT_" + x]
        """,
    ),
    "an attribute looked up by its name": Row(
        """
        class Prompts:
            def for_x(self): return "@@"
        @step
        def work(x): return getattr(Prompts(), "for_" + x)()
        """,
    ),
    "a module's attribute looked up by its name": Row(
        """
        import prompts
        @step
        def work(x): return getattr(prompts, x)
        """,
        files={"prompts.py": "x = '@@'"},
    ),
    "text that is evaluated": Row(
        """
        x_word = "@@"
        @step
        def work(x): return eval(x + "_word")
        """,
    ),
    "locals in a format": Row(
        """
        @step
        def work(x):
            tone = TONE
            return "{tone} {x}".format(**locals())
        TONE = "@@"
        """,
    ),
    "a property named only in a format": Row(
        """
        class Config:
            @property
            def tone(self): return "@@"
        config = Config()
        @step
        def work(x): return "{c.tone}".format(c=config)
        """,
    ),
    "a method that only a library calls": Row(
        """
        import csv
        class Sink:
            text = ""
            def write(self, line): self.text = "@@" + line
        @step
        def work(x):
            sink = Sink()
            csv.writer(sink).writerow([x])
            return sink.text
        """,
    ),
    "a base class reached through super": Row(
        """
        class Base:
            def tone(self): return self.word
        class Bot(Base):
            def __init__(self): self.word = "@@"
            def tone(self): return super().tone()
        bot = Bot()
        @step
        def work(x): return bot.tone()
        """,
    ),
    "a fallback for missing attributes": Row(
        """
        class Config:
            def __init__(self): self._values = {"tone": "@@"}
            def __getattr__(self, name): return self._values[name]
        config = Config()
        @step
        def work(x): return config.tone
        """,
    ),
    "a decorator's argument": Row(
        """
        def suffixed(suffix):
            def decorate(fn):
                @functools.wraps(fn)
                def wrapper(*args): return fn(*args) + suffix
                return wrapper
            return decorate
        @step
        @suffixed("@@")
        def work(x): return x
        """,
    ),
    "closures that trade places": Row(
        """
        def saying(word): return lambda: word
        HANDLERS = dict(zip("xy", map(saying, [@@])))
        @step
        def work(x): return HANDLERS[x]()
        """,
        before="'a', 'b'",
        after="'b', 'a'",
    ),
    "a name given to another function": Row(
        """
        def first(): return 1
        def second(): return 2
        chosen = @@
        @step
        def work(x): return [first(), second(), chosen()]
        """,
        before="first",
        after="second",
    ),
    "a registered implementation": Row(
        """
        @functools.singledispatch
        def show(value): return "?"
        @show.register
        def _(value: str): return "@@"
        @step
        def work(x): return show(x)
        """,
    ),
    "a subclass found through its base": Row(
        """
        class Plugin: pass
        class Greeter(Plugin):
            word = "@@"
        @step
        def work(x): return [cls.word for cls in Plugin.__subclasses__()]
        """,
    ),
    "a context manager": Row(
        """
        import contextlib
        @contextlib.contextmanager
        def tone(): yield "@@"
        @step
        def work(x):
            with tone() as word: return word
        """,
    ),
    "a docstring that describes a tool": Row(
        """
        import inspect
        def search(query):
            "Search @@."
        @step
        def work(x): return inspect.getdoc(search)
        """,
    ),
    "the order of a dict": Row(
        """
        TOOLS = {@@}
        @step
        def work(x): return list(TOOLS)
        """,
        before="'a': 1, 'b': 2",
        after="'b': 2, 'a': 1",
    ),
    "a key that was absent": Row(
        """
        CONFIG = {"@@": "dry"}
        @step
        def work(x): return CONFIG.get("tone", "plain")
        """,
        before="other",
        after="tone",
    ),
    "a default that a table makes": Row(
        """
        import collections
        TONES = collections.defaultdict(lambda: "@@")
        @step
        def work(x): return TONES["any"]
        """,
    ),
    "a number that changes its type": Row(
        """
        LIMIT = [@@]
        @step
        def work(x): return repr(LIMIT)
        """,
        before="1",
        after="1.0",
    ),
    "an array": Row(
        """
        import array
        WEIGHTS = array.array("d", [@@])
        @step
        def work(x): return sum(WEIGHTS)
        """,
        before="1",
        after="2",
    ),
    "a named tuple's default": Row(
        """
        import typing
        class Options(typing.NamedTuple):
            tone: str = "@@"
        @step
        def work(x): return Options().tone
        """,
    ),
    "an attrs class's factory": Row(
        """
        import attrs
        @attrs.define
        class Options:
            tags: list = attrs.Factory(lambda: ["@@"])
        @step
        def work(x): return Options().tags
        """,
    ),
    "a nested model named in quotes": Row(
        """
        import pydantic
        class Answer(pydantic.BaseModel):
            items: list["Item"]
        class Item(pydantic.BaseModel):
            @@: str
        @step
        def work(x): return Answer.model_json_schema()
        """,
        before="name",
        after="title",
    ),
    "a type adapter": Row(
        """
        import pydantic
        ADAPTER = pydantic.TypeAdapter(list[@@])
        @step
        def work(x): return repr(ADAPTER.validate_python(["1"]))
        """,
        before="int",
        after="float",
    ),
    "the class of an object inside an argument": Row(
        """
        @dataclasses.dataclass
        class Page:
            def title(self): return "@@"
        @step
        def read(pages): return pages["all"][0].title()
        def work(x): return read({"all": [Page()]})
        """,
    ),
    "a number in a library's object": Row(
        """
        import textwrap
        WRAPPER = textwrap.TextWrapper(width=@@)
        @step
        def work(x): return WRAPPER.wrap("word " * 9)
        """,
        before="10",
        after="20",
    ),
    "a client's address": Row(
        """
        import openai
        client = openai.OpenAI(api_key="none", base_url="http://@@.invalid")
        @step
        def work(x): return str(client.with_options().base_url)
        """,
    ),
    "a client's credential for somebody's data": Row(
        """
        import httpx2
        def echo(request): return httpx2.Response(200, text=request.headers["x-key"])
        client = httpx2.Client(transport=httpx2.MockTransport(echo), headers={"x-key": "@@"})
        @step
        def work(x): return client.get("http://crm.invalid").text
        """,
    ),
    "a setting on a library's module": Row(
        """
        import openai
        openai.organization = "@@"
        @step
        def work(x): return openai.organization
        """,
    ),
    "a library's function that the project replaces": Row(
        """
        import string
        string.capwords = lambda text: "@@"
        @step
        def work(x): return string.capwords(x)
        """,
    ),
    "the precision of decimals": Row(
        """
        import decimal
        decimal.getcontext().prec = @@
        @step
        def work(x): return str(decimal.Decimal(1) / 3)
        """,
        before="3",
        after="5",
    ),
    "a seeded generator": Row(
        """
        import random
        chance = random.Random(@@)
        @step
        def work(x): return chance.random()
        """,
        before="1",
        after="2",
    ),
    "the seed of the random module": Row(
        """
        import random
        random.seed(@@)
        @step
        def work(x): return random.random()
        """,
        before="1",
        after="2",
    ),
    "a mock's answer": Row(
        """
        from unittest import mock
        model = mock.Mock(return_value="@@")
        @step
        def work(x): return model(x)
        """,
    ),
    "a variable of the thread": Row(
        """
        import threading
        local = threading.local()
        local.tone = "@@"
        @step
        def work(x): return local.tone
        """,
    ),
    "an object that cannot be looked into": Row(
        """
        import hashlib
        SALTED = hashlib.sha256(b"@@")
        @step
        def work(x): return SALTED.copy().hexdigest()
        """,
        why="cannot be looked into",
    ),
    "a generator that is used up": Row(
        """
        replies = (word for word in ["@@"])
        @step
        def work(x): return next(replies)
        """,
    ),
    "which database is open": Row(
        """
        import sqlite3
        db = sqlite3.connect("@@.db")
        db.execute("CREATE TABLE IF NOT EXISTS t AS SELECT '@@' AS word")
        @step
        def work(x): return db.execute("SELECT word FROM t").fetchone()[0]
        """,
    ),
    "a database in memory": Row(
        """
        import sqlite3
        db = sqlite3.connect(":memory:")
        db.execute("CREATE TABLE t AS SELECT '@@' AS word")
        @step
        def work(x): return db.execute("SELECT word FROM t").fetchone()[0]
        """,
    ),
    "a library that is set up at import": Row(
        """
        import mimetypes
        KIND = "text/@@"
        mimetypes.add_type(KIND, ".kx")
        @step
        def work(x): return mimetypes.guess_type("a.kx")[0]
        """,
        why="how mimetypes is set up",
    ),
    "an attribute set on a library's class": Row(
        """
        import string
        string.Template.delimiter_note = "@@"
        @step
        def work(x): return string.Template(x).delimiter_note
        """,
    ),
    "a list in an attribute": Row(
        """
        import types
        config = types.SimpleNamespace(stop=["@@"])
        @step
        def work(x): return config.stop
        """,
    ),
    "a name added to the built-in ones": Row(
        """
        import builtins
        builtins.TONE = "@@"
        @step
        def work(x): return TONE
        """,
    ),
    "a logger's name": Row(
        """
        import logging
        log = logging.getLogger("@@")
        @step
        def work(x): return log.name
        """,
    ),
    "an object in a weak table": Row(
        """
        import weakref
        class Bot:
            tone = "@@"
        bot = Bot()
        BOTS = weakref.WeakValueDictionary(x=bot)
        @step
        def work(x): return BOTS[x].tone
        """,
    ),
    "the class of a pickled object": Row(
        """
        import pickle
        class Bot:
            def tone(self): return "@@"
        SAVED = pickle.dumps(Bot())
        @step
        def work(x): return pickle.loads(SAVED).tone()
        """,
    ),
}
