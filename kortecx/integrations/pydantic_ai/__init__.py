"""A Pydantic AI capability that makes each model request and tool call a step.

`_capability` wraps the agent's model (`_model`, `_stream`) and its toolsets (`_toolsets`,
`_tool_call`) for each run. The steps execute in the workflow's own process, so they work on the
live objects, and little of what other durable engines forbid applies. What Pydantic AI itself
dispatches, such as a workspace call or an event, comes through `_backend`. So does all of a run
that release 0.1.0 began (`_first_rules`).
"""

from kortecx.errors import MissingExtra

try:
    from kortecx.integrations.pydantic_ai._capability import KortecxDurability
except ImportError as error:
    raise MissingExtra.named("pydantic-ai", "The Pydantic AI capability") from error

__all__ = ["KortecxDurability"]
