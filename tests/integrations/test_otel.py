"""The span exporter, fed by the real OpenTelemetry SDK."""

import subprocess
import sys
from pathlib import Path

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SimpleSpanProcessor
from pydantic_ai import Agent
from pydantic_ai.capabilities import Instrumentation
from pydantic_ai.models.instrumented import InstrumentationSettings
from pydantic_ai.models.test import TestModel as ScriptedModel

import kortecx
from kortecx.integrations.otel import KortecxSpanExporter
from kortecx.storage.protocols import RunQuery
from tests.support.traces import Read, agent, chat, tool

EXAMPLE = Path(__file__).parents[2] / "examples" / "opentelemetry_spans.py"


def provider_for(target, processor=SimpleSpanProcessor):
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(processor(KortecxSpanExporter(target)))
    return provider


def only_run(store):
    (row,) = store.journal.runs(RunQuery())
    return Read(store.backend, row.run_id)


@pytest.mark.parametrize("processor", [SimpleSpanProcessor, BatchSpanProcessor])
def test_a_trace_becomes_a_run_that_counts_each_call_once(store, processor):
    provider = provider_for(store, processor)
    start = provider.get_tracer("test").start_as_current_span
    with start("agent", attributes=agent(30, 3)) as root:
        with start("wrapper", attributes=chat(10, 1)), start("call", attributes=chat(10, 1)):
            pass
        with start("tool", attributes=tool()), start("inner", attributes=chat(20, 2)):
            pass
    provider.shutdown()
    run = only_run(store)
    assert (run.id, run.state.status) == (f"{root.context.trace_id:032x}", "finished")
    assert [run.totals[key] for key in ("model_calls", "input_tokens", "tool_calls")] == [2, 30, 1]
    assert run.step("inner").parent == run.step("lookup").id
    run.open_every_view()


def test_ended_spans_show_at_once_and_an_exception_fails_the_run(store):
    start = provider_for(store).get_tracer("test").start_as_current_span

    def work():
        with start("root"):
            with start("call", attributes=chat(3, 4)):
                pass
            assert only_run(store).state.usage.input_tokens == 3
            raise KeyError("order")

    with pytest.raises(KeyError):
        work()
    end = only_run(store).state.ended
    assert (end.status, end.error_type, store.load(end.error)) == ("failed", "KeyError", "'order'")


def test_a_real_frameworks_spans_give_the_usage_that_it_reports(tmp_path):
    provider = provider_for(tmp_path, BatchSpanProcessor)
    tracing = Instrumentation(InstrumentationSettings(tracer_provider=provider))
    clerk = Agent(ScriptedModel(), name="clerk", capabilities=[tracing])

    @clerk.tool_plain
    def lookup(order: str) -> str:
        return "shipped"

    usage = clerk.run_sync("Where is my order?").usage
    provider.shutdown()
    with kortecx.open(tmp_path) as store:
        run = only_run(store)
        counted = [run.totals[key] for key in ("model_calls", "input_tokens", "output_tokens")]
        assert counted == [usage.requests, usage.input_tokens, usage.output_tokens]
        assert (run.state.name, run.load(run.step("lookup").result)) == ("clerk", "shipped")


def test_a_fault_of_the_store_is_logged_and_never_reaches_the_traced_code(tmp_path, caplog):
    with kortecx.open(tmp_path) as store:
        tracer = provider_for(store).get_tracer("test")
    tracer.start_span("late").end()
    (logged,) = caplog.records
    assert (logged.name, logged.exc_info) == ("kortecx.otel", None)
    assert "1 spans were not stored" in logged.getMessage()


def test_the_example_records_a_run_and_prints_it(tmp_path):
    done = subprocess.run([sys.executable, EXAMPLE, tmp_path], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    with kortecx.open(tmp_path) as store:
        run = only_run(store)
        assert run.load(run.state.ended.result) == "Order A-17 was shipped on Monday."
        assert [run.totals[key] for key in ("input_tokens", "tool_calls")] == [13, 1]
    assert "find_order" in done.stdout
    assert f"kx trace {run.id}" in done.stdout
