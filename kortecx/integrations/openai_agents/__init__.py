"""The OpenAI Agents SDK, with each model call, tool call and use of a session as a step.

The SDK has no hook that can stand in for a call. So `instrument` wraps the few functions through
which its runner reaches the outside: for a model (`_model`), a function tool (`_tool`), a shell,
patch, computer or custom tool (`_actions`), a session (`_session`) and an MCP server (`_mcp`).
The user's agents and tools are never copied or changed, and outside a run each wrapper only calls
what it wraps.
"""

from kortecx.errors import MissingExtra

try:
    from kortecx.integrations.openai_agents._runner import instrument
except ImportError as error:
    raise MissingExtra.named("openai-agents", "The OpenAI Agents SDK integration") from error

__all__ = ["instrument"]
