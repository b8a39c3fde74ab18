"""A model whose replies are written in advance."""

from kortecx.agents import Reply, ToolCall


def call(name, /, **arguments):
    return Reply(calls=[ToolCall(name, arguments)])


def scripted(*replies):
    """It picks its reply by the turn, as a model that has no memory of its own must."""

    def model(messages, tools):
        return replies[sum(message["role"] == "assistant" for message in messages)]

    return model
