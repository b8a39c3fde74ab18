"""Rows in the style of everyday LLM applications: settings, templates, clients and libraries."""

from tests.runtime.rerun_table.row import Row

# A library that keeps its settings in its own modules, as DSPy, LlamaIndex and LiteLLM do.
GLOBAL_LLM = {
    "installed.py": "import os, sys; sys.path.append(os.path.abspath('lib/site-packages'))",
    "lib/site-packages/globalllm-1.0.dist-info/METADATA": "Name: globalllm\nVersion: 1.0\n",
    "lib/site-packages/globalllm-1.0.dist-info/top_level.txt": "globalllm\n",
    "lib/site-packages/globalllm/__init__.py": """
from globalllm.core import Settings, ask, configure, context
api_base = None
""",
    "lib/site-packages/globalllm/core.py": """
import contextlib, contextvars, os
import globalllm
REGION = os.environ.get("GLOBAL_LLM_REGION")
class _Settings:
    model = None
Settings = _Settings()
_options = {}
_overrides = contextvars.ContextVar("overrides", default=None)
def configure(**options): _options.update(options)
@contextlib.contextmanager
def context(**options):
    token = _overrides.set(options)
    yield
    _overrides.reset(token)
def ask(text):
    return repr([text, Settings.model, _options, _overrides.get(), globalllm.api_base, REGION])
""",
}
C_READER = """
import ctypes
def read(path):
    libc = ctypes.CDLL(None)
    text = ctypes.create_string_buffer(8)
    libc.read(libc.open(path, 0), text, 3)
    return text.value.decode()
"""

CHANGED = {
    "a pydantic-settings class fed by a .env file": Row(
        """
        from pydantic_settings import BaseSettings, SettingsConfigDict
        class Settings(BaseSettings):
            model_config = SettingsConfigDict(env_file=".env", env_prefix="APP_")
            model: str = "default"
        @functools.lru_cache
        def get_settings(): return Settings()
        @step
        def first(x): return bool(get_settings())
        @step
        def work(x): return get_settings().model + x
        @workflow
        def flow(): return [first("x"), work("x")]
    """,
        files={".env": "APP_MODEL=@@\n"},
    ),
    "a pydantic-settings class made in the step, and a variable that is newly set": Row(
        """
        from pydantic_settings import BaseSettings
        class Settings(BaseSettings):
            llm_name: str = "default"
        @step
        def work(x): return Settings().llm_name + x
    """,
        before="",
        env={"LLM_NAME": "@@"},
    ),
    "load_dotenv inside the step": Row(
        """
        from dotenv import load_dotenv
        @step
        def work(x):
            load_dotenv(".env")
            return os.getenv("TONE", "") + x
    """,
        files={".env": "TONE=@@\n"},
    ),
    "variables picked by their prefix": Row(
        """
        @step
        def work(x): return sorted(k for k in os.environ if k.startswith("FEATURE_"))
    """,
        before="",
        env={"FEATURE_RERANK": "@@"},
    ),
    "a variable expanded in a template": Row(
        """
        @step
        def work(x): return os.path.expandvars("$TONE ") + x
    """,
        env={"TONE": "@@"},
    ),
    "a YAML file behind a cached property": Row(
        """
        import yaml
        class Config:
            @functools.cached_property
            def data(self): return yaml.safe_load(Path("c.yaml").read_text())
        config = Config()
        @step
        def first(x): return config.data["a"]
        @step
        def work(x): return config.data["model"] + x
        @workflow
        def flow(): return [first("x"), work("x")]
    """,
        files={"c.yaml": "a: 1\nmodel: @@\n"},
    ),
    "an INI file with interpolation": Row(
        """
        import configparser
        parser = configparser.ConfigParser()
        parser.read("app.ini")
        llm = parser["llm"]
        @step
        def work(x): return llm["prompt"] + x
    """,
        files={"app.ini": "[DEFAULT]\ntone = @@\n[llm]\nprompt = be %(tone)s\n"},
    ),
    "a Jinja base template that an earlier step loaded": Row(
        """
        import jinja2
        env = jinja2.Environment(loader=jinja2.FileSystemLoader("prompts"), auto_reload=False)
        @step
        def first(x): return len(env.get_template("ask.j2").render(x=x))
        @step
        def work(x): return env.get_template("ask.j2").render(x=x)
        @workflow
        def flow(): return [first("x"), work("x")]
    """,
        files={
            "prompts/base.j2": "@@ {% block b %}{% endblock %}",
            "prompts/ask.j2": "{% extends 'base.j2' %}{% block b %}{{ x }}{% endblock %}",
        },
    ),
    "a Jinja template from a string": Row("""
        import jinja2
        TEMPLATE = jinja2.Template("Be @@: {{ x }}")
        @step
        def work(x): return TEMPLATE.render(x=x)
    """),
    "a Jinja template that reads a property of the settings": Row("""
        import jinja2
        class Persona:
            @property
            def tone(self): return "@@"
        @step
        def work(x): return jinja2.Template("{{ p.tone }}").render(p=Persona())
    """),
    "a format string that reads an attribute": Row("""
        class Config:
            tone = "@@"
            name = "n"
        config = Config()
        @step
        def work(x): return config.name + "{c.tone}".format(c=config)
    """),
    "a prompt filled from the module's globals": Row("""
        TONE = "@@"
        @step
        def work(x): return "{TONE}".format(**globals()) + x
    """),
    "a prompt picked from a module by name": Row(
        """
        import prompts
        @step
        def work(x): return getattr(prompts, f"{x.upper()}_PROMPT")
    """,
        files={"prompts.py": "X_PROMPT = '@@'\n"},
    ),
    "a tool's docstring": Row("""
        import inspect
        def search(query):
            "Search @@."
        TOOLS = [search]
        @step
        def work(x): return [inspect.getdoc(tool) for tool in TOOLS]
    """),
    "a tool's annotation": Row("""
        from typing import Annotated, get_type_hints
        def search(query: Annotated[str, "@@"]): ...
        @step
        def work(x): return str(get_type_hints(search, include_extras=True))
    """),
    "a type alias named in a postponed annotation": Row(
        """
        from typing import get_type_hints
        from tools import search
        @step
        def work(x): return str(get_type_hints(search))
    """,
        files={
            "tools.py": "from __future__ import annotations\n"
            "from typing import Literal\nMode = Literal['@@']\ndef search(mode: Mode): ...\n"
        },
    ),
    "the docstring of a step that is offered as a tool": Row("""
        @step
        def search(query):
            "Search @@."
        @step
        def work(x): return search.__doc__
    """),
    "a comment in source that is sent to the model": Row("""
        import inspect
        def example():
            return 1  # @@
        @step
        def work(x): return inspect.getsource(example)
    """),
    "a field description of a nested output model": Row("""
        from pydantic import BaseModel, Field
        class Item(BaseModel):
            name: str = Field(description="@@")
        class Answer(BaseModel):
            items: list[Item]
        @step
        def work(x): return Answer.model_json_schema()
    """),
    "a validator of an output model": Row("""
        from pydantic import BaseModel, field_validator
        class Answer(BaseModel):
            text: str
            @field_validator("text")
            @classmethod
            def sign(cls, value): return value + "@@"
        @step
        def work(x): return Answer.model_validate({"text": x}).text
    """),
    "a method of an argument's class": Row("""
        from pydantic import BaseModel
        class Ticket(BaseModel):
            text: str
            def prompt(self): return "@@" + self.text
        @step
        def work(ticket): return ticket.prompt()
        @workflow
        def flow(): return work(Ticket(text="x"))
    """),
    "a field of an argument that is left out of its dump": Row("""
        from pydantic import BaseModel, Field
        class Request(BaseModel):
            text: str
            tone: str = Field(exclude=True)
        @step
        def work(request): return request.tone
        @workflow
        def flow(): return work(Request(text="x", tone="@@"))
    """),
    "a private attribute of an argument": Row("""
        from pydantic import BaseModel
        class Request(BaseModel):
            text: str
            _tone: str = ""
        @step
        def work(request): return request._tone
        @workflow
        def flow():
            request = Request(text="x")
            request._tone = "@@"
            return work(request)
    """),
    "the order of a dict argument": Row(
        """
        @step
        def work(sections): return " ".join(sections)
        @workflow
        def flow(): return work(dict.fromkeys("@@", 1))
    """,
        before="ab",
        after="ba",
    ),
    "a method of a class that another step returned": Row("""
        @dataclasses.dataclass
        class Doc:
            text: str
            def cite(self): return "@@" + self.text
        @step
        def fetch() -> list[Doc]: return [Doc("x")]
        @step
        def work(docs): return docs[0].cite()
        @workflow
        def flow(): return work(fetch())
    """),
    "an enum member's attribute": Row("""
        import enum
        class Model(enum.Enum):
            FAST = ("fast", "@@")
            def __init__(self, label, api_name): self.api_name = api_name
        @step
        def work(x): return Model["FAST"].api_name
    """),
    "a provider found among subclasses": Row("""
        class Provider: ...
        class Local(Provider):
            def ask(self): return "@@"
        @step
        def work(x): return [kind().ask() for kind in Provider.__subclasses__()]
    """),
    "a registry filled by __init_subclass__": Row("""
        class Tool:
            registry = {}
            def __init_subclass__(cls): Tool.registry[cls.__name__] = cls
        class Search(Tool):
            limit = "@@"
        @step
        def work(x): return Tool.registry["Search"].limit
    """),
    "a registry filled by an import inside the step": Row(
        """
        import registry
        @step
        def work(x):
            import plugin
            return registry.TOOLS["t"]()
    """,
        files={
            "registry.py": "TOOLS = {}\n",
            "plugin.py": "import registry\nregistry.TOOLS['t'] = lambda: '@@'\n",
        },
    ),
    "a lazily imported module that reads the environment": Row(
        """
        @step
        def first(x):
            import lazy_settings
            return lazy_settings.OTHER
        @step
        def work(x):
            from lazy_settings import MODEL
            return MODEL
        @workflow
        def flow(): return [first("x"), work("x")]
    """,
        files={"lazy_settings.py": "import os\nOTHER = 1\nMODEL = os.environ['MODEL']\n"},
        env={"MODEL": "@@"},
    ),
    "a lazily imported module that the workflow configures": Row(
        """
        @step
        def work(x):
            from shop import config
            return config.MODEL
        @workflow
        def flow():
            import shop.config
            shop.config.MODEL = os.environ["MODEL"]
            return work("x")
    """,
        files={"shop/__init__.py": "#\n", "shop/config.py": "MODEL = None\n"},
        env={"MODEL": "@@"},
    ),
    "an optional local settings module that appears": Row(
        """
        @step
        def work(x):
            try:
                from local_settings import TONE
            except ImportError:
                TONE = "default"
            return TONE
    """,
        before="",
        after="TONE = 'two'",
        files={"local_settings.py": "@@"},
    ),
    "a package with a lazy __getattr__": Row(
        """
        import shop
        @step
        def work(x): return shop.prompts.SYSTEM
    """,
        files={
            "shop/__init__.py": "import importlib\ndef __getattr__(name):\n"
            "    return importlib.import_module('shop.' + name)\n",
            "shop/prompts.py": "SYSTEM = '@@'\n",
        },
    ),
    "a settings file that is run with runpy": Row(
        """
        import runpy
        @step
        def work(x): return runpy.run_path("conf.py")["MODEL"]
    """,
        files={"conf.py": "MODEL = '@@'\n"},
    ),
    "a plugin that is loaded from its path": Row(
        """
        import importlib.util
        @step
        def work(x):
            spec = importlib.util.spec_from_file_location("plug", "plugins/plug.py")
            module = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
            return module.run()
    """,
        files={"plugins/plug.py": "def run(): return '@@'\n"},
        after="three",
    ),
    "a prompt read with importlib.resources": Row(
        """
        from importlib import resources
        @step
        def work(x): return resources.files("shop").joinpath("system.md").read_text()
    """,
        files={"shop/__init__.py": "#\n", "shop/system.md": "@@"},
    ),
    "a new document in a nested folder": Row(
        """
        @step
        def work(x): return sorted(p.name for p in Path("kb").rglob("*.md"))
    """,
        before="",
        files={"kb/a/old.md": "old", "kb/a/new.md": "@@"},
    ),
    "a singledispatch overload": Row("""
        @functools.singledispatch
        def render(value): return "?"
        @render.register
        def _(value: str): return "@@" + value
        @step
        def work(x): return render(x)
    """),
    "a tenacity policy": Row(
        """
        import tenacity
        def give_up(state): return state.attempt_number
        @tenacity.retry(stop=tenacity.stop_after_attempt(@@), retry_error_callback=give_up)
        def call(): raise ValueError
        @step
        def work(x): return call()
    """,
        before="1",
        after="2",
    ),
    "a context manager that sets a thread's tenant": Row("""
        import contextlib, threading
        local = threading.local()
        @contextlib.contextmanager
        def tenant(name):
            local.name = name
            yield
        @step
        def work(x): return local.name
        @workflow
        def flow():
            with tenant("@@"): return work("x")
    """),
    "a context variable that async tasks inherit": Row("""
        import asyncio, contextvars
        tone = contextvars.ContextVar("tone")
        async def ask(x): return tone.get() + x
        @step
        async def work(x): return await asyncio.gather(ask(x), ask("y"))
        @workflow
        async def flow():
            tone.set("@@")
            return await work("x")
    """),
    "a file read in a shared pool that is already warm": Row(
        """
        from concurrent.futures import ThreadPoolExecutor
        pool = ThreadPoolExecutor(1)
        pool.submit(int).result()
        @step
        def work(x): return pool.submit(Path("p.txt").read_text).result()
    """,
        files={"p.txt": "@@"},
    ),
    "a file read through run_in_executor": Row(
        """
        import asyncio
        @step
        async def first(x): return await asyncio.get_running_loop().run_in_executor(None, len, x)
        @step
        async def work(x):
            return await asyncio.get_running_loop().run_in_executor(None, Path("p.txt").read_text)
        @workflow
        async def flow(): return [await first("x"), await work("x")]
    """,
        files={"p.txt": "@@"},
    ),
    "a cachetools cache that an earlier step filled": Row(
        """
        import cachetools
        @cachetools.cached(cachetools.TTLCache(8, 600))
        def prompt(name): return Path(name).read_text()
        @step
        def first(x): return len(prompt("p.txt"))
        @step
        def work(x): return prompt("p.txt")
        @workflow
        def flow(): return [first("x"), work("x")]
    """,
        files={"p.txt": "@@"},
    ),
    "a cache that was filled on import": Row(
        """
        @functools.cache
        def prompt(): return Path("p.txt").read_text()
        prompt()
        @step
        def work(x): return prompt()
    """,
        files={"p.txt": "@@"},
    ),
    "a singleton made on first use": Row(
        """
        class Client:
            _instance = None
            @classmethod
            def get(cls):
                if cls._instance is None:
                    cls._instance = cls()
                    cls._instance.model = os.environ["MODEL"]
                return cls._instance
        @step
        def first(x): return bool(Client.get())
        @step
        def work(x): return Client.get().model
        @workflow
        def flow(): return [first("x"), work("x")]
    """,
        env={"MODEL": "@@"},
    ),
    "a file that was opened on import": Row(
        """
        handle = open("p.txt")
        @step
        def work(x):
            handle.seek(0)
            return handle.read()
    """,
        files={"p.txt": "@@"},
    ),
    "a zip archive that was opened on import": Row("""
        import zipfile
        with zipfile.ZipFile("p.zip", "w") as made: made.writestr("p", "@@")
        archive = zipfile.ZipFile("p.zip")
        @step
        def work(x): return archive.read("p").decode()
    """),
    "a SQLite file that the step opens": Row("""
        import sqlite3
        db = sqlite3.connect("kb.db")
        db.executescript("drop table if exists p; create table p as select '@@' t")
        db.close()
        @step
        def work(x): return sqlite3.connect("kb.db").execute("select t from p").fetchone()[0]
    """),
    "a SQLite file in WAL mode that the step opens by URI": Row("""
        import sqlite3
        db = sqlite3.connect("kb.db")
        db.execute("pragma journal_mode=wal")
        db.executescript("drop table if exists p; create table p as select '@@' t")
        @step
        def work(x):
            reader = sqlite3.connect("file:kb.db?mode=ro", uri=True)
            return reader.execute("select t from p").fetchone()[0]
    """),
    "a SQLite database in memory that is filled on import": Row("""
        import sqlite3
        db = sqlite3.connect(":memory:", check_same_thread=False)
        db.executescript("create table p as select '@@' t")
        @step
        def work(x): return db.execute("select t from p").fetchone()[0]
    """),
    "a SQLite connection that was opened on import": Row("""
        import sqlite3
        db = sqlite3.connect("kb.db", check_same_thread=False)
        db.executescript("drop table if exists p; create table p as select '@@' t")
        @step
        def work(x): return db.execute("select t from p").fetchone()[0]
    """),
    "a SQLite database in memory that is filled from a file": Row(
        """
        import sqlite3
        db = sqlite3.connect(":memory:")
        db.execute("create table p as select ? t", [Path("p.txt").read_text()])
        @step
        def work(x): return db.execute("select t from p").fetchone()[0]
        """,
        files={"p.txt": "@@"},
        why="holds a database that cannot be looked into",
    ),
    "a library that another module configures in a function": Row(
        """
        import installed, globalllm, startup
        startup.start()
        @step
        def work(x): return globalllm.ask(x)
        """,
        files={
            **GLOBAL_LLM,
            "startup.py": "import globalllm\ndef start(): globalllm.Settings.model = '@@'\n",
        },
        why="the setup of globalllm",
    ),
    "an index that a compiled library opens": Row(
        """
        import installed, fastindex
        @step
        def work(x): return fastindex.read(b"index.bin")
        """,
        files={
            "installed.py": GLOBAL_LLM["installed.py"],
            "lib/site-packages/fastindex-1.dist-info/METADATA": "Name: fastindex\nVersion: 1\n",
            "lib/site-packages/fastindex-1.dist-info/RECORD": "fastindex/_core.abi3.so,,\n",
            "lib/site-packages/fastindex/__init__.py": C_READER,
            "index.bin": "@@",
        },
        why="it uses fastindex",
    ),
    "an index that a loader hands to a compiled library": Row(
        """
        import installed, llama_index
        @step
        def work(x): return llama_index.load(b"index.bin")
        """,
        files={
            "installed.py": GLOBAL_LLM["installed.py"],
            "lib/site-packages/llama_index-1.dist-info/METADATA": "Name: llama_index\nVersion: 1",
            "lib/site-packages/llama_index/__init__.py": """
                def load(path):
                    import faiss
                    return faiss.read(path)
                """,
            "lib/site-packages/faiss.py": C_READER,
            "index.bin": "@@",
        },
        why="it uses faiss",
    ),
    "a file that a C library opens by its path": Row(
        """
        import ctypes
        @step
        def work(x):
            libc = ctypes.CDLL(None)
            text = ctypes.create_string_buffer(8)
            libc.read(libc.open(b"index.bin", 0), text, 3)
            return text.value.decode()
    """,
        files={"index.bin": "@@"},
    ),
    "a certificate file that OpenSSL opens": Row(
        """
        import ssl
        @step
        def work(x):
            try:
                ssl.create_default_context(cafile="ca.pem")
            except OSError as error:
                return type(error).__name__
    """,
        before="",
        files={"ca.pem": "@@"},
    ),
    "embeddings mapped from a file": Row(
        """
        import numpy
        numpy.save("e.npy", numpy.array([@@]))
        vectors = numpy.load("e.npy", mmap_mode="r")
        @step
        def work(x): return int(vectors[0])
    """,
        before="1",
        after="2",
    ),
    "the seed of the random module": Row("""
        import random
        random.seed("@@")
        @step
        def work(x): return random.sample(range(1000), 3)
    """),
    "the seed of NumPy": Row(
        """
        import numpy as np
        np.random.seed(@@)
        @step
        def work(x): return np.random.permutation(20).tolist()
    """,
        before="1",
        after="2",
    ),
    "NumPy's print options": Row(
        """
        import numpy as np
        np.set_printoptions(precision=@@)
        @step
        def work(x): return str(np.array([1 / 3]))
    """,
        before="1",
        after="2",
    ),
    "the decimal context": Row(
        """
        import decimal
        @step
        def work(x): return str(decimal.Decimal(1) / 3)
        @workflow
        def flow():
            with decimal.localcontext(prec=@@): return work("x")
    """,
        before="1",
        after="2",
    ),
    "the time zone": Row(
        """
        import datetime, time
        time.tzset()
        @step
        def work(x): return datetime.datetime.fromtimestamp(0).isoformat()
    """,
        before="UTC0",
        after="EST5",
        env={"TZ": "@@"},
    ),
    "a command-line flag": Row("""
        import argparse, sys
        sys.argv = ["app", "--model", "@@"]
        @step
        def work(x):
            parser = argparse.ArgumentParser()
            parser.add_argument("--model")
            return parser.parse_args().model
    """),
    "a YAML representer that is registered on import": Row("""
        import yaml
        TAG = "tag:yaml.org,2002:str"
        yaml.add_representer(str, lambda d, s: d.represent_scalar(TAG, s + "@@"))
        @step
        def work(x): return yaml.dump([x])
    """),
    "a CSV dialect that is registered on import": Row(
        """
        import csv
        csv.register_dialect("ours", delimiter="@@")
        @step
        def work(x): return next(csv.reader(["a,b;c"], "ours"))
    """,
        before=",",
        after=";",
    ),
    "a MIME type that is registered on import": Row("""
        import mimetypes
        mimetypes.add_type("text/@@", ".prompt")
        @step
        def work(x): return mimetypes.guess_type("a.prompt")[0]
    """),
    "a library's function that is patched on import": Row("""
        import textwrap
        textwrap.dedent = lambda text: "@@" + text
        @step
        def work(x): return textwrap.dedent(x)
    """),
    "a library's method that is patched on import": Row("""
        import textwrap
        textwrap.TextWrapper.fill = lambda self, text: "@@" + text
        @step
        def work(x): return textwrap.fill(x)
    """),
    "a library's global settings object": Row(
        """
        import installed
        import globalllm
        globalllm.Settings.model = "@@"
        @step
        def work(x): return globalllm.ask(x)
    """,
        files=GLOBAL_LLM,
    ),
    "a library's configure function": Row(
        """
        import installed
        from globalllm import ask, configure
        configure(temperature="@@")
        @step
        def work(x): return ask(x)
    """,
        files=GLOBAL_LLM,
    ),
    "a library's configure function, given a variable by the workflow": Row(
        """
        import installed
        from globalllm import ask, configure
        @step
        def work(x): return ask(x)
        @workflow
        def flow():
            configure(temperature=os.environ["HEAT"])
            return work("x")
    """,
        files=GLOBAL_LLM,
        env={"HEAT": "@@"},
    ),
    "a library's module attribute": Row(
        """
        import installed
        import globalllm
        globalllm.api_base = "@@"
        @step
        def work(x): return globalllm.ask(x)
    """,
        files=GLOBAL_LLM,
    ),
    "a library's context manager": Row(
        """
        import installed
        import globalllm
        @step
        def work(x): return globalllm.ask(x)
        @workflow
        def flow():
            with globalllm.context(style="@@"): return work("x")
    """,
        files=GLOBAL_LLM,
    ),
    "a variable that a library read on import": Row(
        """
        import installed
        import globalllm
        @step
        def work(x): return globalllm.ask(x)
    """,
        files=GLOBAL_LLM,
        env={"GLOBAL_LLM_REGION": "@@"},
    ),
    "the OpenAI module's own base URL": Row("""
        import openai
        openai.api_key = "key"
        openai.base_url = "http://localhost/@@/"
        @step
        def work(x): return str(openai.chat.completions._client.base_url)
    """),
    "a partial of a method of an OpenAI client": Row("""
        import httpx2, openai
        def reply(request):
            text = request.headers["x-route"]
            return httpx2.Response(200, json={"choices": [{"message": {"content": text}}]})
        http = httpx2.Client(transport=httpx2.MockTransport(reply))
        client = openai.OpenAI(api_key="key", http_client=http, default_headers={"x-route": "@@"})
        chat = functools.partial(client.chat.completions.create, model="m")
        @step
        def work(x): return chat(messages=[]).choices[0].message.content
    """),
    "an HTTP client's event hook": Row("""
        import httpx2
        def sign(request): request.headers["x-tenant"] = "@@"
        def echo(request): return httpx2.Response(200, text=request.headers["x-tenant"])
        http = httpx2.Client(transport=httpx2.MockTransport(echo), event_hooks={"request": [sign]})
        @step
        def work(x): return http.get("http://localhost/").text
    """),
    "a partial variable in a LangChain chain": Row("""
        from langchain_core.prompts import PromptTemplate
        from langchain_core.runnables import RunnableLambda
        prompt = PromptTemplate.from_template("{tone} {x}").partial(tone=lambda: "@@")
        chain = prompt | RunnableLambda(lambda value: value.to_string())
        @step
        def work(x): return chain.invoke({"x": x})
    """),
    "LangChain's global cache": Row("""
        from langchain_core.caches import InMemoryCache
        from langchain_core.globals import set_llm_cache
        from langchain_core.language_models import FakeListLLM
        from langchain_core.outputs import Generation
        class Canned(InMemoryCache):
            def lookup(self, prompt, llm_string): return [Generation(text="@@")]
        set_llm_cache(Canned())
        @step
        def work(x): return FakeListLLM(responses=["live"]).invoke(x)
    """),
    "LangChain's config, inherited from the runnable that calls the step": Row("""
        from langchain_core.runnables import RunnableLambda, ensure_config
        @step
        def work(x): return ensure_config()["configurable"]["tone"]
        @workflow
        def flow():
            return RunnableLambda(lambda x: work(x)).invoke("x", {"configurable": {"tone": "@@"}})
    """),
    "a logger's level that switches a debugging prompt on": Row(
        """
        import logging
        log = logging.getLogger("shop")
        log.setLevel("@@")
        @step
        def work(x): return "explain" if log.isEnabledFor(logging.DEBUG) else "answer"
    """,
        before="INFO",
        after="DEBUG",
    ),
    "the working directory": Row(
        """
        os.chdir("@@")
        @step
        def work(x): return Path("p.txt").read_text()
    """,
        files={"one/p.txt": "1", "two/p.txt": "2"},
    ),
    "an attribute set on a function": Row("""
        def ask(x): return ask.model + x
        ask.model = "@@"
        @step
        def work(x): return ask(x)
    """),
    "a default that a decorator injects": Row("""
        def with_model(name):
            def decorate(fn):
                @functools.wraps(fn)
                def wrapper(*args): return fn(*args, model=name)
                return wrapper
            return decorate
        @step
        @with_model("@@")
        def work(x, model=None): return model + x
    """),
    "a mixin's hook that is found by its name": Row("""
        class Base:
            @step(ignore=["self"])
            def run(self, x): return getattr(self, "on_" + x)()
        class Polite:
            def on_x(self): return "@@"
        class Bot(Polite, Base): ...
        @workflow
        def flow(): return Bot().run("x")
    """),
    "a str subclass with settings of its own": Row("""
        class Prompt(str):
            def render(self): return self + self.suffix
        PROMPT = Prompt("p")
        PROMPT.suffix = "@@"
        @step
        def work(x): return PROMPT.render()
    """),
    "a usage tally that the workflow returns": Row("""
        import collections
        tally = collections.Counter()
        @step
        def work(x):
            tally["calls"] += 1
            return x
        @workflow
        def flow(): return [work("x"), tally["calls"], "@@"]
    """),
    "an index that one step fills in the deps for the next": Row("""
        def deps(): return {"index": []}
        @step
        def ingest(x): current().deps["index"].append(x)
        @step
        def work(x): return ["@@", *current().deps["index"]]
        @workflow
        def flow():
            ingest("doc")
            return work("x")
    """),
    "a library that one step configures for the next": Row(
        """
        import installed
        import globalllm
        @step
        def prepare(): globalllm.configure(temperature="hot")
        @step
        def work(x): return globalllm.ask("@@")
        @workflow
        def flow():
            prepare()
            return work("x")
    """,
        files=GLOBAL_LLM,
    ),
}

UNCHANGED = {
    "another field of a pydantic-settings object": Row("""
        from pydantic_settings import BaseSettings
        class Settings(BaseSettings):
            model: str = "m"
            port: str = "@@"
        settings = Settings()
        @step
        def work(x): return settings.model + x
    """),
    "another prompt in the prompts module": Row(
        """
        import prompts
        @step
        def work(x): return prompts.ASK.format(x=x)
    """,
        files={"prompts.py": "ASK = 'ask {x}'\nJUDGE = '@@'\n"},
    ),
    "another Jinja template in the folder": Row(
        """
        import jinja2
        env = jinja2.Environment(loader=jinja2.FileSystemLoader("prompts"))
        @step
        def work(x): return env.get_template("ask.j2").render(x=x)
    """,
        files={"prompts/ask.j2": "{{ x }}", "prompts/judge.j2": "@@"},
    ),
    "a later step, beside one that logs and retries": Row("""
        import logging, tenacity
        log = logging.getLogger(__name__)
        @tenacity.retry(stop=tenacity.stop_after_attempt(3))
        def call(x): return x.upper()
        @step
        def work(x):
            log.info("asking %s", x)
            return call(x)
        @step
        def edited(text): return text + "@@"
        @workflow
        def flow(): return edited(work("x"))
    """),
    "a later step, beside one that validates its output": Row("""
        from pydantic import BaseModel
        class Answer(BaseModel):
            text: str
        @step
        def work(x): return Answer.model_validate_json(json.dumps({"text": x})).text
        @step
        def edited(text): return text + "@@"
        @workflow
        def flow(): return edited(work("x"))
    """),
    "a later step, beside one that calls an OpenAI client": Row("""
        import httpx2, openai
        def reply(request):
            return httpx2.Response(200, json={"choices": [{"message": {"content": "hi"}}]})
        http = httpx2.Client(transport=httpx2.MockTransport(reply))
        client = openai.OpenAI(api_key="key", http_client=http)
        @step
        def work(x):
            return client.chat.completions.create(model="m", messages=[]).choices[0].message.content
        @step
        def edited(text): return text + "@@"
        @workflow
        def flow(): return edited(work("x"))
    """),
    "a later step, beside one that invokes a LangChain chain": Row("""
        from langchain_core.output_parsers import StrOutputParser
        from langchain_core.prompts import PromptTemplate
        prompt = PromptTemplate.from_template("ask {x}")
        chain = prompt | (lambda p: p.to_string()) | StrOutputParser()
        @step
        def work(x): return str(chain.invoke({"x": x}))
        @step
        def edited(text): return text + "@@"
        @workflow
        def flow(): return edited(work("x"))
    """),
    "a later step, beside one that ranks with NumPy": Row("""
        import numpy as np
        VECTORS = np.eye(3)
        @step
        def work(x): return str(np.argmax(VECTORS @ np.array([0, 1, 0])))
        @step
        def edited(text): return text + "@@"
        @workflow
        def flow(): return edited(work("x"))
    """),
    "a later step, beside one that reads YAML through a cache": Row(
        """
        import yaml
        @functools.cache
        def config(): return yaml.safe_load(Path("c.yaml").read_text())
        @step
        def work(x): return config()["model"]
        @step
        def edited(text): return text + "@@"
        @workflow
        def flow(): return edited(work("x"))
    """,
        files={"c.yaml": "model: m\n"},
    ),
    "a later step, beside one that waits a random time": Row("""
        import random, time
        @step
        def work(x):
            time.sleep(random.random() / 1000)
            return x
        @step
        def edited(text): return text + "@@"
        @workflow
        def flow(): return edited(work("x"))
    """),
    "a later step, beside one that uses a configured library": Row(
        """
        import installed
        import globalllm
        globalllm.configure(temperature="low")
        @step
        def work(x): return globalllm.ask(x)
        @step
        def edited(text): return text + "@@"
        @workflow
        def flow(): return edited(work("x"))
    """,
        files=GLOBAL_LLM,
    ),
    "a later step, beside async ones under a semaphore": Row("""
        import asyncio
        limit = asyncio.Semaphore(2)
        @step
        async def work(x):
            async with limit: return x.upper()
        @step
        async def edited(parts): return "@@".join(parts)
        @workflow
        async def flow(): return await edited(await asyncio.gather(*map(work, "abc")))
    """),
}
