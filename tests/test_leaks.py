"""Marked text and credentials are planted in every place, and then searched for everywhere.

Each planted string carries the name of its place, so a failure lists the places that leak.
"""

import contextlib
import dataclasses
import json
import logging
import re
import tempfile
import traceback
from pathlib import Path
from types import SimpleNamespace

import agents
import anthropic
import httpx2
import openai
import pydantic_ai
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from langgraph.graph import START, MessagesState, StateGraph
from pydantic_ai.capabilities import NativeTool
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider

import kortecx
from kortecx.agents import Reply, ToolCall, react
from kortecx.formats import export_otlp, export_run
from kortecx.integrations.http import KortecxTransport
from kortecx.integrations.langgraph import KortecxSaver
from kortecx.integrations.openai_agents import instrument
from kortecx.integrations.pydantic_ai import KortecxDurability
from kortecx.storage.protocols import RunQuery
from kortecx.storage.upkeep import erase, verify
from tests.integrations.apps import provider
from tests.support.postgres import fresh_schema

PLANTED = re.compile(rb"PLANTED([a-z_]+)X")
A_FEW = settings(
    max_examples=2,
    phases=[Phase.generate],
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)


class Planter:
    """`plant.reply` is a string that is known to stand in the place called reply."""

    def __init__(self, ending):
        self.ending = ending
        self.places = set()

    def __getattr__(self, place):
        if place.startswith("_"):
            raise AttributeError(place)
        self.places.add(place)
        return f"PLANTED{place}X{self.ending}"


def places_in(*texts):
    raw = (text if isinstance(text, bytes) else text.encode(errors="replace") for text in texts)
    return {place.decode() for text in raw for place in PLANTED.findall(text)}


@pytest.fixture(params=["sqlite", "postgres"])
def opening(request, caplog):
    """Opens a new store for each example. `found()` searches all that it has written."""
    agents.set_tracing_disabled(True)
    caplog.set_level(logging.DEBUG, "kortecx")
    server = request.getfixturevalue("postgres_server") if request.param == "postgres" else None

    @contextlib.contextmanager
    def opened(**options):
        caplog.clear()
        with contextlib.ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            where = stack.enter_context(fresh_schema(server)) if server else folder / "store"
            store = kortecx.open(where, trace_dir=folder / "traces", **options)
            stack.enter_context(store)

            def found():
                files = [path.read_bytes() for path in folder.rglob("*") if path.is_file()]
                ours = [r for r in caplog.records if r.name.startswith("kortecx")]
                log = map(logging.Formatter().format, ours)
                return places_in(*files, *rows(store), *exports(store), *log)

            yield store, found

    return opened


def rows(store):
    db = store.backend.db
    if db.dialect == "postgres":
        listing = "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"
        for (table,) in db.query(listing):
            yield from (row for (row,) in db.query(f"SELECT record_send(t) FROM {table} t"))


def run_ids(store):
    return [row.run_id for row in store.journal.runs(RunQuery(), 100)]


def exports(store):
    for run_id in run_ids(store):
        yield b"".join(export_run(store.backend, run_id))
        yield b"".join(export_otlp(store.backend, run_id))


# Text: what users, models and tools say.


@kortecx.fact("leaks.remembered")
@dataclasses.dataclass(frozen=True)
class Remembered:
    text: str


def say_everything(here, plant):
    here.tool("fetch", target=plant.tool_target)
    here.verdict(plant.verdict, detail=plant.verdict_detail)
    here.note("memo", plant.note)
    here.guardrail(plant.rule, blocked=False, reason=plant.guardrail_reason)
    here.kickback("draft", plant.kickback, limit=9)
    here.trace(plant.action, summary=plant.summary, detail=plant.trace_detail)
    here.sources([{"title": plant.source, "url": plant.source_url}])
    here.propose_write("email", {"body": plant.write}, target=plant.write_target)
    here.turn(1, "rejected", chain=plant.note, tools=[plant.refused_tool])
    here.append(Remembered(plant.own_fact))


def chat_in_a_workflow(store, plant):
    def reply(request):
        return httpx2.Response(200, json={"said": plant.http_reply})

    http = httpx2.Client(transport=KortecxTransport(httpx2.MockTransport(reply)))

    def look(query: str) -> str:
        return plant.tool_result

    def model(messages, tools):
        script = [
            Reply(plant.thought, [ToolCall(plant.made_up_tool, {"query": plant.refused_argument})]),
            Reply("", [ToolCall("look", {"query": plant.tool_argument})]),
            plant.model_answer,
        ]
        return script[len(messages) // 2]

    @kortecx.step(raises=ValueError)
    def failing():
        raise ValueError(plant.error)

    @kortecx.step(effect=True, approval=True)
    def send(text):
        say_everything(kortecx.current(), plant)
        return plant.effect_result

    @kortecx.agent
    def chat(message: str):
        kortecx.history()
        react(model, message, [look])
        path = f"/users/{printable(plant.url_path)}"
        http.post(f"http://api.test{path}", params={"q": plant.query}, json=[plant.http_body])
        with contextlib.suppress(ValueError), kortecx.scope(printable(plant.scope)):
            failing()
        send(plant.effect_argument)
        kortecx.ask(plant.question)
        return plant.result

    run = store.run(chat, {"message": plant.message}, **labels(plant))
    for answer in (None, plant.answer):
        [waiting] = store.journal.pending("approval")
        store.approve(waiting.approval_id, answer=answer, comment=plant.comment)
        run = store.resume(run.id)
    assert run.status == "finished"
    store.rerun(run.id, {"message": plant.changed_message}, effects="propose")
    return run.id


def printable(planted):
    """For the places that take only a name."""
    return planted.partition("X")[0] + "X@example.com"


def labels(plant):
    return {
        "key": printable(plant.key),
        "session": printable(plant.session),
        "tags": [printable(plant.tag)],
    }


def loop_of_the_host(store, plant):
    with store.record("loop", args=plant.args, **labels(plant)) as run:
        with run.step("draft", input=plant.input) as step:
            say_everything(step, plant)
            step.commit(plant.step_result)
        with run.step("check") as step:
            step.fail(plant.step_error)
        with run.step("extra") as step:
            step.skip(plant.skip_reason)
        with run.step("send") as step:
            approval_id = step.request_approval(plant.prompt)
            store.reject(approval_id, comment=plant.refusal)
        run.fail(plant.run_error)
    return run.id


def thread_of_a_graph(store, plant):
    def node(state):
        return {"messages": [("ai", plant.node_reply)]}

    builder = StateGraph(MessagesState).add_node(node).add_edge(START, "node")
    config = {"configurable": {"thread_id": labels(plant)["session"]}}
    plant.places -= {"key", "tag"}
    builder.compile(checkpointer=KortecxSaver(store)).invoke({"messages": [plant.message]}, config)
    return run_ids(store)[0]


@pytest.mark.parametrize("scenario", [chat_in_a_workflow, loop_of_the_host, thread_of_a_graph])
@A_FEW
@given(ending=st.text(st.characters(codec="utf-8"), min_size=3, max_size=20))
def test_erased_text_is_nowhere(opening, scenario, ending):
    plant = Planter(ending)
    with opening() as (store, found):
        run_id = scenario(store, plant)
        kx = kortecx.KxClient(store)
        kx.feedback.submit("m", "up", instance_id=run_id, comment=plant.feedback)
        kx.telemetry.summary()
        assert kx.runs.list(contains="PLANTED").runs  # This fills the search index.
        assert plant.places - found() <= {"url_path", "scope"}  # Those may be only hashed.

        report = erase(store.backend, run_id=run_id, labels=True)

        assert found() == set()
        assert places_in(repr(report)) == set()
        assert verify(store.backend).ok


# Credentials: where SDKs send them, and where errors quote them.


def quoting_in_errors(store, plant, seen):
    deps = SimpleNamespace(
        docs=[{"id": n} for n in range(11_000)],
        client=SimpleNamespace(api_key=plant.deps),
        url=f"postgresql://app:{plant.deps_url}@db/app",
    )

    @kortecx.step(ignore="token", raises=ValueError)
    def call(token):
        here = kortecx.current()
        seen.append(f"{token} {here.deps.client} {here.deps.url} {here.connections}")
        try:
            raise KeyError(seen[-1])
        except KeyError as cause:
            error = ValueError(seen[-1])
            error.request = {"headers": [token]}
            error.add_note(seen[-1])
            raise error from ExceptionGroup("several", [cause])

    def flow():
        try:
            call(plant.ignored_argument)
        except ValueError as error:
            kortecx.current().note("caught", "".join(traceback.format_exception(error)))
            raise RuntimeError(seen[-1]) from error

    def listener(run_id, item):
        raise OSError(f"cannot post to https://hooks.test/?token={plant.listener}")

    seen.append(plant.listener)
    connections = {"erp": {"login": plant.connection}}
    return store.run(kortecx.workflow(flow), deps=deps, connections=connections, listener=listener)


def failing_to_make_deps(store, plant, seen):
    password = plant.local_variable
    seen.append(f"{password} postgresql://app:{plant.dsn}@db/app")

    def deps():
        raise ConnectionError(f"{password} postgresql://app:{plant.dsn}@db/app")

    flow = kortecx.workflow(lambda: None, name="flow")
    with_deps = kortecx.open(store.backend, app=[flow], deps=deps)
    run = with_deps.start(flow)
    with_deps.worker().run_until_idle()
    return with_deps.resume(run.id)


def wire(seen, reply):
    def answer(request):
        seen.append(f"{request.url} {request.headers.raw} {request.content}")
        return reply(request)

    return httpx2.MockTransport(answer)


def hosted_tool(plant):
    return {
        "type": "mcp",
        "server_label": "crm",
        "server_url": f"https://mcp.test/sse?apiKey={plant.tool_url}",
        "authorization": plant.tool_authorization,
        "headers": {"X-Tenant-Login": plant.tool_header},
    }


def extra_body(plant):
    search = {"authentication": {"type": "api_key", "key": plant.nested_body}}
    return {"api_key": plant.body, "data_sources": [{"parameters": search}]}


def sending_through_the_transport(store, plant, seen):
    def reply(request):
        if request.url.path.endswith("/token"):
            seen.append(plant.issued_token)
            return httpx2.Response(200, json={"access_token": plant.issued_token})
        if request.url.path.endswith("/messages"):
            return httpx2.Response(401, json={"error": f"bad {request.headers['x-api-key']}"})
        return httpx2.Response(200, json={"output": []})

    def flow():
        http = httpx2.Client(transport=KortecxTransport(wire(seen, reply)))
        about = {"base_url": "http://model.test/v1", "http_client": http, "max_retries": 0}
        query = {"code": plant.query}
        openai.OpenAI(api_key=plant.bearer, default_query=query, **about).responses.create(
            model="m",
            input=f"Log in as {kortecx.current().connections['erp']}",
            tools=[hosted_tool(plant)],
            extra_body=extra_body(plant),
        )
        http.post("http://login.test/token", data={"client_secret": plant.form})
        http.post("http://login.test/token", json={"refresh_token": plant.exchange})
        http.get("http://api.test/items", headers={"Cookie": f"sid={plant.cookie}"})
        server = {"type": "url", "url": "https://mcp.test", "authorization_token": plant.server}
        anthropic.Anthropic(api_key=plant.header, **about).messages.create(
            model="m", max_tokens=5, messages=[], extra_body={"mcp_servers": [server]}
        )

    return store.run(kortecx.workflow(flow), connections={"erp": plant.connection})


def model_client(plant, seen):
    def reply(request):
        if len(json.loads(request.content).get("messages", ())) == 1:
            return provider.respond({"tool_calls": [provider.call("a", "look")]}, stream=False)
        return httpx2.Response(401, json={"error": f"bad {request.headers['authorization']}"})

    http = httpx2.AsyncClient(transport=wire(seen, reply))
    about = {"base_url": "http://model.test/v1", "http_client": http, "max_retries": 0}
    return openai.AsyncOpenAI(api_key=plant.bearer, **about)


def sending_through_pydantic_ai(store, plant, seen):
    def look(ctx: pydantic_ai.RunContext[dict]) -> str:
        seen.append(ctx.deps["db_password"])
        raise pydantic_ai.ModelRetry(f"refused {seen[-1]}")

    async def flow():
        client = model_client(plant, seen)
        agent = pydantic_ai.Agent(
            OpenAIChatModel("gpt-4o", provider=OpenAIProvider(openai_client=client)),
            name="clerk",
            tools=[look],
            model_settings={
                "extra_headers": {"X-Tenant-Login": plant.header},
                "extra_body": extra_body(plant) | {"servers": [hosted_tool(plant)]},
            },
            capabilities=[KortecxDurability()],
        )
        await agent.run("Hello", deps={"db_password": plant.agent_deps})

    return store.run(kortecx.workflow(flow))


def sending_through_the_agents_sdk(store, plant, seen):
    def look() -> str:
        return "nothing"

    async def flow():
        instrument()
        agent = agents.Agent(
            "clerk",
            model=agents.OpenAIChatCompletionsModel("gpt-4o", model_client(plant, seen)),
            tools=[agents.function_tool(look)],
            model_settings=agents.ModelSettings(
                extra_headers={"X-Tenant-Login": plant.header},
                extra_query={"api-key": plant.query},
                extra_body=extra_body(plant) | {"servers": [hosted_tool(plant)]},
            ),
        )
        await agents.Runner.run(agent, "Hello")

    return store.run(kortecx.workflow(flow))


def hosted_tool_of_pydantic_ai(store, plant, seen):
    given = hosted_tool(plant)
    tool = pydantic_ai.MCPServerTool(
        id="crm",
        url=given["server_url"],
        authorization_token=given["authorization"],
        headers=given["headers"],
    )

    async def flow():
        source = OpenAIProvider(openai_client=model_client(plant, seen))
        model = OpenAIResponsesModel("gpt-4o", provider=source)
        capabilities = [NativeTool(tool), KortecxDurability()]
        await pydantic_ai.Agent(model, name="clerk", capabilities=capabilities).run("Hello")

    return store.run(kortecx.workflow(flow))


def hosted_tool_of_the_agents_sdk(store, plant, seen):
    async def flow():
        instrument()
        model = agents.OpenAIResponsesModel("gpt-4o", model_client(plant, seen))
        tools = [agents.HostedMCPTool(hosted_tool(plant))]
        await agents.Runner.run(agents.Agent("clerk", model=model, tools=tools), "Hello")

    return store.run(kortecx.workflow(flow))


@pytest.mark.parametrize(
    "scenario",
    [
        quoting_in_errors,
        failing_to_make_deps,
        sending_through_the_transport,
        sending_through_pydantic_ai,
        sending_through_the_agents_sdk,
        hosted_tool_of_pydantic_ai,
        hosted_tool_of_the_agents_sdk,
    ],
)
@pytest.mark.parametrize("opening", ["sqlite"], indirect=True)  # They never reach any backend.
@A_FEW
@given(ending=st.text("abcXYZ019-_.~", min_size=3, max_size=30).map("{}7".format))
def test_credentials_are_nowhere(opening, scenario, ending):
    plant = Planter(ending)
    seen = []
    with opening() as (store, found):
        with pytest.raises(kortecx.KortecxError) as failure:
            scenario(store, plant, seen).result()
        assert places_in(*seen) == plant.places
        assert found() == set()
        assert places_in(*traceback.format_exception(failure.value)) == set()
