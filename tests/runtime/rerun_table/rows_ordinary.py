"""Ordinary steps beside an edit that does not reach them."""

from tests.runtime.rerun_table.row import Row

PROVIDER = """
        import httpx2, openai
        def reply(request):
            message = {"role": "assistant", "content": "ok"}
            choice = {"index": 0, "message": message, "finish_reason": "stop"}
            about = {"id": "1", "object": "chat.completion", "created": 1, "model": "m"}
            return httpx2.Response(200, json={**about, "choices": [choice]})
        def connect(key="none", client=openai.OpenAI, http=httpx2.Client):
            transport = http(transport=httpx2.MockTransport(reply))
            return client(api_key=key, base_url="http://a.invalid", http_client=transport)
        def ask(client, text):
            messages = [{"role": "user", "content": text}]
            answer = client.chat.completions.create(model="m", messages=messages)
            return answer.choices[0].message.content
"""
THREE_STEPS = """
        @step
        def edited(text): return text + "@@"
        @workflow
        def flow(): return edited(f"{work('a')} {work('b')}")
"""

UNCHANGED = {
    "an SDK client": Row(
        PROVIDER
        + THREE_STEPS
        + """
        client = connect()
        @step
        def work(x): return ask(client, x)
        """,
    ),
    "a client made in the step": Row(
        PROVIDER
        + THREE_STEPS
        + """
        @step
        def work(x): return ask(connect(), x)
        """,
    ),
    "a client made on first use": Row(
        PROVIDER
        + THREE_STEPS
        + """
        _client = None
        def client():
            global _client
            if _client is None:
                _client = connect()
            return _client
        @step
        def work(x): return ask(client(), x)
        """,
    ),
    "a cached client": Row(
        PROVIDER
        + THREE_STEPS
        + """
        client = functools.cache(connect)
        @step
        def work(x): return ask(client(), x)
        """,
    ),
    "a client in deps": Row(
        PROVIDER
        + THREE_STEPS
        + """
        def deps(): return {"client": connect(), "other": "@@"}
        @step
        def work(x): return ask(current().deps["client"], x)
        """,
    ),
    "a rotated key in the client": Row(
        PROVIDER
        + """
        client = connect("sk-@@")
        @step
        def work(x): return ask(client, x)
        """,
    ),
    "a rotated key in the environment": Row(
        PROVIDER
        + """
        KEY = os.environ["OPENAI_API_KEY"]
        @step
        def work(x): return ask(connect(KEY), x) + ask(connect(None), x)
        """,
        env={"OPENAI_API_KEY": "sk-a-long-and-secret-key-@@"},
    ),
    "an async client": Row(
        PROVIDER
        + """
        client = connect(client=openai.AsyncOpenAI, http=httpx2.AsyncClient)
        @step
        async def work(x): return (await client.chat.completions.create(model="m", messages=[])).id
        @workflow
        async def flow(): return [await work("a"), await work("b"), "@@"]
        """,
    ),
    "Anthropic's client": Row(
        THREE_STEPS
        + """
        import anthropic, httpx2
        reply = lambda _: httpx2.Response(200, json={"content": [{"type": "text", "text": "ok"}]})
        http = httpx2.Client(transport=httpx2.MockTransport(reply))
        client = anthropic.Anthropic(api_key="@@", base_url="http://a.invalid", http_client=http)
        @step
        def work(x):
            return client.messages.create(model="m", max_tokens=9, messages=[]).content[0].text
        """,
    ),
    "a client, a logger and cached settings": Row(
        PROVIDER
        + THREE_STEPS
        + """
        import logging
        from pydantic_settings import BaseSettings
        class Settings(BaseSettings, env_file=".env"):
            model: str
            tone: str
        settings = functools.lru_cache(lambda: Settings())
        logging.basicConfig(filename="app.log", level="INFO")
        log = logging.getLogger(__name__)
        client = connect()
        @step
        def work(x):
            log.info("asking %s", x)
            return ask(client, settings().model + settings().tone + x)
        """,
        env={"MODEL": "m"},
        files={".env": "TONE=dry"},
    ),
    "another field of the settings": Row(
        THREE_STEPS
        + """
        from pydantic_settings import BaseSettings
        class Settings(BaseSettings):
            model: str = "m"
            footer: str = "@@"
        settings = Settings()
        @step
        def work(x): return settings.model + x
        """,
    ),
    "another method's prompt": Row(
        PROVIDER
        + """
        class Bot:
            DRAFT = "Draft"
            REVIEW = "@@"
            def __init__(self): self.client = connect()
            def _ask(self, text): return ask(self.client, text)
            @step(ignore="self")
            def draft(self, x): return self._ask(self.DRAFT + x)
            @step(ignore="self")
            def edited(self, x): return self._ask(self.REVIEW + x)
        @workflow
        def flow():
            bot = Bot()
            return bot.edited(bot.draft("x"))
        """,
    ),
    "another prompt in a module": Row(
        THREE_STEPS
        + """
        import prompts
        @step
        def work(x): return prompts.DRAFT.format(x)
        """,
        files={"prompts.py": "DRAFT = 'Draft'\nREVIEW = '@@'"},
    ),
    "another prompt in a dict": Row(
        THREE_STEPS
        + """
        PROMPTS = {"draft": "Draft {}", "review": "@@"}
        @step
        def work(x):
            prompts = PROMPTS
            return prompts["draft"].format(x)
        """,
    ),
    "another prompt file behind one cache": Row(
        """
        @functools.cache
        def prompt(name): return Path(f"{name}.txt").read_text()
        @step
        def edited(): return prompt("review")
        @step
        def work(): return prompt("draft")
        @workflow
        def flow(): return [edited(), work()]
        """,
        files={"draft.txt": "Draft", "review.txt": "@@"},
    ),
    "a file beside the module": Row(
        THREE_STEPS
        + """
        FOLDER = Path(__file__).parent
        @step
        def work(x): return (FOLDER / "prompt.txt").read_text() + x
        """,
        files={"prompt.txt": "Draft"},
    ),
    "a YAML file": Row(
        THREE_STEPS
        + """
        import yaml
        @step
        def work(x): return yaml.safe_load(Path("config.yaml").read_text())["tone"]
        """,
        files={"config.yaml": "tone: dry"},
    ),
    "another environment variable": Row(
        THREE_STEPS
        + """
        @step
        def work(x): return os.environ["MODEL"] + os.getenv("SUFFIX", "")
        """,
        env={"MODEL": "m", "OTHER": "@@"},
    ),
    "a log file and a counter": Row(
        THREE_STEPS
        + """
        import collections
        calls = collections.Counter()
        @step
        def work(x):
            calls[x] += 1
            with open("calls.log", "a") as file: file.write(x)
            print(x)
            return x
        """,
    ),
    "a temporary file": Row(
        THREE_STEPS
        + """
        import tempfile
        @step
        def work(x):
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, "page.txt")
                path.write_text(x)
                return path.read_text()
        """,
    ),
    "a lock and a semaphore": Row(
        THREE_STEPS
        + """
        import threading
        lock = threading.RLock()
        slots = threading.Semaphore(3)
        @step
        def work(x):
            with lock, slots: return x
        """,
    ),
    "a pool of threads": Row(
        THREE_STEPS
        + """
        from concurrent.futures import ThreadPoolExecutor
        pool = ThreadPoolExecutor(2)
        @step
        def work(x): return list(pool.map(str.upper, [x, x]))
        """,
    ),
    "the clock and chance": Row(
        THREE_STEPS
        + """
        import datetime, random, time, uuid
        @step
        def work(x):
            time.sleep(random.random() / 1000)
            return bool(uuid.uuid4() and datetime.datetime.now(datetime.UTC))
        """,
    ),
    "sets, patterns and enums": Row(
        THREE_STEPS
        + """
        import enum, re
        class Tone(enum.StrEnum):
            DRY = "dry"
            WARM = "warm"
        STOP = {"the", "and", "for", Tone.DRY, Tone.WARM}
        WORD = re.compile("[a-z]+")
        @step
        def work(x): return [word for word in WORD.findall(x) if word not in STOP]
        """,
    ),
    "structured output": Row(
        THREE_STEPS
        + """
        import pydantic, typing
        class Item(pydantic.BaseModel):
            kind: typing.Literal["a", "b"]
            score: float | None = pydantic.Field(None, ge=0, description="How sure.")
            @pydantic.field_validator("kind")
            @classmethod
            def lower(cls, kind): return kind.lower()
        class Answer(pydantic.BaseModel):
            items: list[Item]
        @step
        def work(x) -> Answer:
            Answer.model_json_schema()
            return Answer.model_validate({"items": [{"kind": x}]})
        """,
    ),
    "records as arguments": Row(
        """
        import attrs, msgspec
        @dataclasses.dataclass(frozen=True)
        class Page:
            text: str
            tags: list = dataclasses.field(default_factory=list)
        @attrs.frozen
        class Site:
            page: Page
        class Query(msgspec.Struct):
            words: list = []
        @step
        def work(site: Site, query: Query): return site.page.text
        @workflow
        def flow(): return [work(Site(Page("a")), Query()), "@@"]
        """,
    ),
    "a table of results": Row(
        THREE_STEPS
        + """
        VECTORS = {}
        def embed(text):
            if text not in VECTORS:
                VECTORS[text] = list(map(ord, text))
            return VECTORS[text]
        @step
        def work(x): return embed(x) + embed("query")
        """,
    ),
    "a large table of documents": Row(
        THREE_STEPS
        + """
        DOCUMENTS = [{"id": n, "text": f"page {n}", "vector": [n / 7] * 64} for n in range(500)]
        @step
        def work(x): return max(DOCUMENTS, key=lambda page: page["vector"])["text"]
        """,
    ),
    "a database": Row(
        THREE_STEPS
        + """
        import sqlite3
        db = sqlite3.connect("pages.db")
        @step
        def work(x): return db.execute("SELECT ?", [x]).fetchone()[0]
        """,
    ),
    "clients of other services": Row(
        THREE_STEPS
        + """
        import psycopg_pool, redis, requests
        services = [requests.Session(), redis.Redis(), psycopg_pool.ConnectionPool("", open=False)]
        @step
        def work(x): return len(services)
        """,
    ),
    "a decorator that retries": Row(
        THREE_STEPS
        + """
        import tenacity
        @tenacity.retry(stop=tenacity.stop_after_attempt(3))
        def fetch(x): return x
        @step
        def work(x): return fetch(x)
        """,
    ),
    "a tracer and a metric": Row(
        THREE_STEPS
        + """
        import prometheus_client
        from opentelemetry import trace
        tracer = trace.get_tracer(__name__)
        calls = prometheus_client.Counter("calls", "Calls")
        @step
        def work(x):
            with tracer.start_as_current_span("work"): calls.inc()
            return x
        """,
    ),
    "a LangChain chain": Row(
        THREE_STEPS
        + """
        from langchain_core.language_models import ParrotFakeChatModel
        from langchain_core.output_parsers import StrOutputParser
        from langchain_core.prompts import ChatPromptTemplate
        prompt = ChatPromptTemplate.from_template("Translate {x}")
        chain = prompt | ParrotFakeChatModel() | StrOutputParser()
        @step
        def work(x): return "".join(chain.invoke({"x": x}))
        """,
    ),
    "a LangGraph graph": Row(
        THREE_STEPS
        + """
        import typing
        from langgraph.graph import START, StateGraph
        class State(typing.TypedDict):
            text: str
        def shout(state): return {"text": state["text"].upper()}
        graph = StateGraph(State).add_node(shout).add_edge(START, "shout").compile()
        @step
        def work(x): return graph.invoke({"text": x})
        """,
    ),
    "a Pydantic AI agent": Row(
        PROVIDER
        + """
        from pydantic_ai import Agent
        from pydantic_ai.models.openai import OpenAIChatModel
        from pydantic_ai.providers.openai import OpenAIProvider
        client = connect(client=openai.AsyncOpenAI, http=httpx2.AsyncClient)
        model = OpenAIChatModel("m", provider=OpenAIProvider(openai_client=client))
        agent = Agent(model, instructions="Be brief.")
        @agent.tool_plain
        def double(n: int) -> int: return n * 2
        @step
        async def work(x): return (await agent.run(x)).output
        @workflow
        async def flow(): return [await work("a"), await work("b"), "@@"]
        """,
    ),
    "an import inside the step": Row(
        THREE_STEPS
        + """
        @step
        def work(x):
            import statistics
            from late import WORD
            return WORD * statistics.mode([1])
        """,
        files={"late.py": "WORD = 'a'\nOTHER = '@@'"},
    ),
    "a step that reports to its context": Row(
        THREE_STEPS
        + """
        @step(kind="model")
        def work(x):
            current().usage(model="m", input_tokens=1)
            current().emit(x)
            return x
        """,
    ),
    "an open step whose project is as it was": Row(
        """
        import hashlib
        SALTED = hashlib.sha256(b"salt")
        @step
        def work(x): return SALTED.copy().hexdigest()
        """,
        env={"OTHER_THING": "@@"},
    ),
    "a step that is vouched for": Row(
        """
        import subprocess
        @step(vouched=True, version="1")
        def work(x): return subprocess.check_output(["echo", x], text=True) or "@@"
        """,
    ),
    "objects that the step makes and changes": Row(
        THREE_STEPS
        + """
        class Page:
            def __init__(self): self.metadata, self.lines = {}, []
            def add(self, line): self.lines.append(line)
        @step
        def work(x):
            page = Page()
            page.metadata["source"] = x
            page.add(x)
            return [page.metadata, page.lines]
        """,
    ),
    "a counter on a client that the workflow makes": Row(
        """
        class Model:
            def __init__(self): self.calls, self.name = 0, "m"
            def complete(self, text):
                self.calls += 1
                return self.name + text
        @step(ignore="model")
        def work(model, x): return model.complete(x)
        @workflow
        def flow():
            model = Model()
            return [work(model, "a"), work(model, "b"), "@@"]
        """,
    ),
    "a template of Jinja's": Row(
        THREE_STEPS
        + """
        import jinja2
        templates = jinja2.Environment(loader=jinja2.FileSystemLoader("."))
        @step
        def work(x): return templates.get_template("prompt.j2").render(x=x)
        """,
        files={"prompt.j2": "Draft {{ x }}"},
    ),
    "a singleton": Row(
        THREE_STEPS
        + """
        class Config:
            _instance = None
            def __init__(self): self.tone = os.getenv("TONE", "dry")
            @classmethod
            def get(cls):
                if cls._instance is None:
                    cls._instance = cls()
                return cls._instance
        @step
        def work(x): return Config.get().tone
        """,
    ),
    "another prompt in an enum": Row(
        THREE_STEPS
        + """
        import enum
        class Prompt(enum.Enum):
            DRAFT = "Draft"
            REVIEW = "@@"
        @step
        def work(x): return Prompt.DRAFT.value
        """,
    ),
}
