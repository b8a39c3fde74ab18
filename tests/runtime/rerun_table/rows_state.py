"""Changes to the machine, to a run's own values, and to state that steps share."""

from tests.runtime.rerun_table.row import Row

CHANGED = {
    "a prompt file": Row(
        """
        @step
        def work(x): return Path("prompt.txt").read_text()
        """,
        files={"prompt.txt": "@@"},
        why="prompt.txt changed",
    ),
    "a file read at import": Row(
        """
        CONFIG = json.loads(Path("config.json").read_text())
        @step
        def work(x): return CONFIG["tone"]
        """,
        files={"config.json": '{"tone": "@@"}'},
    ),
    "a file that appears": Row(
        """
        @step
        def work(x): return Path("override.txt").exists()
        """,
        before="",
        after="dry",
        files={"override.txt": "@@"},
        why="override.txt changed",
    ),
    "a file that could not be opened before": Row(
        """
        @step
        def work(x):
            try: return open("override.txt").read()
            except FileNotFoundError: return "plain"
        """,
        before="",
        after="dry",
        files={"override.txt": "@@"},
    ),
    "a file's size": Row(
        """
        @step
        def work(x): return os.path.getsize("data.txt")
        """,
        before="a",
        after="abc",
        files={"data.txt": "@@"},
    ),
    "a new file in a folder": Row(
        """
        @step
        def work(x): return sorted(path.name for path in Path("docs").glob("*.md"))
        """,
        before="",
        after="new",
        files={"docs/a.md": "a", "docs/b.md": "@@"},
        why="the folder docs",
    ),
    "a file read in a pool's thread": Row(
        """
        from concurrent.futures import ThreadPoolExecutor
        pool = ThreadPoolExecutor(1)
        pool.submit(int).result()
        @step
        def work(x): return pool.submit(Path("prompt.txt").read_text).result()
        """,
        files={"prompt.txt": "@@"},
    ),
    "a file read by an async step": Row(
        """
        import asyncio
        @step
        async def work(x): return await asyncio.to_thread(Path("prompt.txt").read_text)
        @workflow
        async def flow(): return await work("x")
        """,
        files={"prompt.txt": "@@"},
    ),
    "a file read under a timeout": Row(
        """
        @step(timeout_s=600)
        def work(x): return Path("prompt.txt").read_text()
        """,
        files={"prompt.txt": "@@"},
    ),
    "a file read by a child process": Row(
        """
        import subprocess
        @step
        def work(x): return subprocess.check_output(["cat", "prompt.txt"], text=True)
        """,
        files={"prompt.txt": "@@"},
        why="it starts a process",
    ),
    "a file that a cache read for an earlier step": Row(
        """
        @functools.lru_cache(8)
        def prompt(name): return Path(name).read_text()
        @step
        def work(x): return prompt("prompt.txt") + x
        @workflow
        def flow(): return [work("a"), work("b")]
        """,
        files={"prompt.txt": "@@"},
    ),
    "a file that a cache read at import": Row(
        """
        @functools.cache
        def prompt(): return Path("prompt.txt").read_text()
        prompt()
        @step
        def work(x): return prompt()
        """,
        files={"prompt.txt": "@@"},
    ),
    "a file that a table of results read earlier": Row(
        """
        PROMPTS = {}
        def prompt(name):
            if name not in PROMPTS:
                PROMPTS[name] = Path(name).read_text()
            return PROMPTS[name]
        @step
        def work(x): return prompt("prompt.txt") + x
        @workflow
        def flow(): return [work("a"), work("b")]
        """,
        files={"prompt.txt": "@@"},
    ),
    "a file behind a cached property": Row(
        """
        class Bot:
            @functools.cached_property
            def prompt(self): return Path("prompt.txt").read_text()
            @step(ignore="self")
            def ask(self, x): return self.prompt + x
        bot = Bot()
        @workflow
        def flow(): return [bot.ask("a"), bot.ask("b")]
        """,
        files={"prompt.txt": "@@"},
    ),
    "an environment variable": Row(
        """
        @step
        def work(x): return os.getenv("MODEL")
        """,
        env={"MODEL": "@@"},
        why="the environment variable MODEL changed",
    ),
    "a variable that was not set": Row(
        """
        from os import environ
        @step
        def work(x): return environ.get("MODEL", "small")
        """,
        before="",
        after="big",
        env={"MODEL": "@@"},
    ),
    "a copy of the whole environment": Row(
        """
        @step
        def work(x): return dict(os.environ)["MODEL"]
        """,
        env={"MODEL": "@@"},
    ),
    "a variable that a lazy global read earlier": Row(
        """
        _model = None
        def model():
            global _model
            if _model is None:
                _model = os.getenv("MODEL")
            return _model
        @step
        def work(x): return model() + x
        @workflow
        def flow(): return [work("a"), work("b")]
        """,
        env={"MODEL": "@@"},
    ),
    "a variable behind cached settings": Row(
        """
        from pydantic_settings import BaseSettings
        class Settings(BaseSettings, env_prefix="app_"):
            model: str = "small"
        @functools.cache
        def settings(): return Settings()
        @step
        def work(x): return settings().model + x
        @workflow
        def flow(): return [work("a"), work("b")]
        """,
        before="",
        after="big",
        env={"APP_MODEL": "@@"},
    ),
    "a variable under a setting's alias": Row(
        """
        import pydantic
        from pydantic_settings import BaseSettings
        class Settings(BaseSettings):
            model: str = pydantic.Field(validation_alias=pydantic.AliasChoices("NAME_OF", "LLM"))
        @step
        def work(x): return Settings().model
        """,
        env={"LLM": "@@"},
    ),
    "a dotenv file that appears": Row(
        """
        from pydantic_settings import BaseSettings
        class Settings(BaseSettings, env_file=".env"):
            model: str = "small"
        @step
        def work(x): return Settings().model
        """,
        before="",
        after="MODEL=big",
        files={".env": "@@"},
    ),
    "cached settings that the workflow overrides": Row(
        """
        import types
        @functools.cache
        def settings(): return types.SimpleNamespace(tone="plain")
        @step
        def work(x): return settings().tone + x
        @workflow
        def flow(tone):
            first = work("a")
            settings().tone = tone
            return [first, work("b")]
        """,
        args={"tone": "@@"},
    ),
    "an attribute of self": Row(
        """
        class Bot:
            def __init__(self, language): self.language = language
            def prompt(self): return [self.language for _ in range(1)]
            @step(ignore="self")
            def ask(self): return self.prompt()
        @workflow
        def flow(language): return Bot(language).ask()
        """,
        args={"language": "@@"},
        why="self.language changed",
    ),
    "an ignored argument": Row(
        """
        @step(ignore="token")
        def balance(token): return token
        @workflow
        def flow(customer): return balance(customer)
        """,
        args={"customer": "@@"},
    ),
    "an ignored argument that cannot be looked into": Row(
        """
        import hashlib
        @step(ignore="signer")
        def sign(signer): return signer.hexdigest()
        @workflow
        def flow(customer): return sign(hashlib.sha256(customer.encode()))
        """,
        args={"customer": "@@"},
    ),
    "deps": Row(
        """
        def deps(): return {"tone": "@@"}
        @step
        def work(x):
            context = current()
            return context.deps["tone"]
        """,
        why="deps['tone'] changed",
    ),
    "a context variable that the workflow sets": Row(
        """
        import contextvars
        TENANT = contextvars.ContextVar("tenant")
        @step
        def work(): return TENANT.get()
        @workflow
        def flow(tenant):
            TENANT.set(tenant)
            return work()
        """,
        args={"tenant": "@@"},
    ),
    "a global that the workflow sets between two calls": Row(
        """
        STATE = {"tone": "plain"}
        @step
        def work(x): return STATE["tone"]
        @workflow
        def flow(tone):
            first = work("a")
            STATE["tone"] = tone
            return [first, work("b")]
        """,
        args={"tone": "@@"},
    ),
    "a history that each turn adds to": Row(
        """
        HISTORY = []
        @step
        def turn(text):
            HISTORY.append(text)
            return " ".join(HISTORY)
        @workflow
        def flow(last): return [turn("hello"), turn(last)]
        """,
        args={"last": "@@"},
        why="HISTORY changed while it ran",
    ),
    "an attribute that an earlier step sets": Row(
        """
        class Bot:
            @step(ignore="self")
            def load(self): self.notes = "notes"
            @step(ignore="self")
            def ask(self, question): return self.notes + question
        @workflow
        def flow(question):
            bot = Bot()
            bot.load()
            return bot.ask(question)
        """,
        args={"question": "@@"},
        why="which the run reads",
    ),
    "a global that an earlier step sets": Row(
        """
        notes = None
        @step
        def load():
            global notes
            notes = "notes"
        @step
        def ask(question): return f"{notes} {question}"
        @workflow
        def flow(question): return [load(), ask(question)]
        """,
        args={"question": "@@"},
    ),
    "a list that steps fill for the workflow": Row(
        """
        @workflow
        def flow(last):
            found = []
            @step
            def collect(word): found.append(word)
            collect("first")
            collect(last)
            return found
        """,
        args={"last": "@@"},
    ),
    "a variable that an earlier step sets": Row(
        """
        @step
        def prepare(): os.environ["TONE"] = "dry"
        @step
        def ask(question): return os.getenv("TONE", "plain") + question
        @workflow
        def flow(question): return [prepare(), ask(question)]
        """,
        args={"question": "@@"},
    ),
    "a file that an earlier step wrote and that is gone": Row(
        """
        @step
        def prepare(): Path("notes.txt").write_text("notes")
        @step
        def ask(question): return Path("notes.txt").read_text() + question
        @workflow
        def flow(question): return [prepare(), ask(question)]
        """,
        args={"question": "@@"},
        files={"notes.txt": ""},
    ),
    "a dict that the workflow hands to a step to fill": Row(
        """
        @step(ignore="found")
        def collect(found): found["first"] = 1
        @workflow
        def flow(last):
            found = {}
            collect(found)
            return [found, last]
        """,
        args={"last": "@@"},
    ),
    "a key that one step sets in deps that another reads whole": Row(
        """
        def deps(): return {}
        @step
        def load(): current().deps["notes"] = "notes"
        @step
        def ask(question): return json.dumps(current().deps) + question
        @workflow
        def flow(question): return [load(), ask(question)]
        """,
        args={"question": "@@"},
    ),
    "a cached index that an earlier step adds to": Row(
        """
        class Index:
            def __init__(self): self.pages = []
            def put(self, page): self.pages.append(page)
            def search(self): return self.pages
        index = functools.cache(lambda: Index())
        @step
        def load(): index().put("page")
        @step
        def ask(question): return [index().search(), question]
        @workflow
        def flow(question): return [load(), ask(question)]
        """,
        args={"question": "@@"},
    ),
    "cached settings that an earlier step overrides": Row(
        """
        import types
        settings = functools.cache(lambda: types.SimpleNamespace(tone="plain"))
        @step
        def prepare(): settings().tone = "dry"
        @step
        def ask(question): return settings().tone + question
        @workflow
        def flow(question): return [prepare(), ask(question)]
        """,
        args={"question": "@@"},
    ),
    "a template that Jinja loaded for an earlier step": Row(
        """
        import jinja2
        templates = jinja2.Environment(loader=jinja2.FileSystemLoader("."))
        @step
        def work(x): return templates.get_template("prompt.j2").render(x=x)
        @workflow
        def flow(): return [work("a"), work("b")]
        """,
        files={"prompt.j2": "@@ {{ x }}"},
    ),
    "a table in which the first caller wins": Row(
        """
        TITLES = {}
        def title(chat, text):
            if chat not in TITLES:
                TITLES[chat] = text.upper()
            return TITLES[chat]
        @step
        def work(text): return title("chat", text) + text
        @workflow
        def flow(last): return [work("first"), work(last)]
        """,
        args={"last": "@@"},
    ),
    "a file that Python's own cache of lines read earlier": Row(
        """
        import linecache
        @step
        def work(x): return linecache.getline("prompt.txt", 1) + x
        @workflow
        def flow(): return [work("a"), work("b")]
        """,
        files={"prompt.txt": "@@"},
    ),
    "a variable that a singleton read earlier": Row(
        """
        class Config:
            _instance = None
            def __init__(self): self.tone = os.getenv("TONE")
            @classmethod
            def get(cls):
                if cls._instance is None:
                    cls._instance = cls()
                return cls._instance
        @step
        def work(x): return Config.get().tone
        @workflow
        def flow(): return [work("a"), work("b")]
        """,
        env={"TONE": "@@"},
    ),
}
