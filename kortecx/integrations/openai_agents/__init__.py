"""The OpenAI Agents SDK, with each model call and function tool call as a step."""

from kortecx.errors import MissingExtra

try:
    from kortecx.integrations.openai_agents._runner import instrument
except ImportError as error:
    raise MissingExtra.named("openai-agents", "The OpenAI Agents SDK integration") from error

__all__ = ["instrument"]
