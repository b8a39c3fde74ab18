"""Traces made of spans, whichever tool wrote them. A trace is a run, and keeps its id.

A reader turns its file's spans into `record.SpanRecord`s, and the rest is shared:

- `conventions` and `messages` know what the attributes of each instrumentation mean.
- `steps` turns one span into the facts of a step.
- `dialogue` finds the question and the answer of a run whose root span has neither.
- `run` plans what some spans add to the run that is stored.
"""
