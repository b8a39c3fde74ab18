"""Keep the OpenTelemetry spans of an agent as a run, with no collector.

    pip install ".[otel]"
    python examples/opentelemetry_spans.py [STORE]

The agent is traced by hand, and its model is a scripted stand-in that counts words as tokens.
With an instrumented framework, only the lines that set up the provider are needed.
"""

import sys

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

import kortecx
from kortecx.integrations.otel import KortecxSpanExporter
from kortecx.views import render_record

ORDERS = {"A-17": "shipped on Monday"}


def chat(tracer, prompt, reply):
    attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": "stand-in",
        "gen_ai.usage.input_tokens": len(prompt.split()),
        "gen_ai.usage.output_tokens": len(reply.split()),
        "input.value": prompt,
        "output.value": reply,
    }
    with tracer.start_as_current_span("chat stand-in", attributes=attributes):
        return reply


def find_order(tracer, order):
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "find_order",
        "gen_ai.tool.call.arguments": order,
    }
    with tracer.start_as_current_span("execute_tool find_order", attributes=attributes) as span:
        span.set_attribute("gen_ai.tool.call.result", ORDERS[order])
        return ORDERS[order]


def answer(tracer, question):
    """Returns the trace's id, which is also the run's."""
    attributes = {
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.agent.name": "support",
        "input.value": question,
    }
    with tracer.start_as_current_span("invoke_agent support", attributes=attributes) as span:
        order = chat(tracer, question, "A-17")
        status = find_order(tracer, order)
        reply = chat(tracer, f"{question} It was {status}.", f"Order {order} was {status}.")
        span.set_attribute("output.value", reply)
        return f"{span.get_span_context().trace_id:032x}"


def main(location=None):
    with kortecx.open(location) as store:
        provider = TracerProvider(resource=Resource.create({"service.name": "support"}))
        provider.add_span_processor(BatchSpanProcessor(KortecxSpanExporter(store)))
        run_id = answer(provider.get_tracer(__name__), "Where is order A-17?")
        provider.shutdown()
        print(render_record(store.journal.read(run_id=run_id), store.load))
        print(f"See its spans with: kx trace {run_id} --store {store.location}")


if __name__ == "__main__":
    main(*sys.argv[1:2])
