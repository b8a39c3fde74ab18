"""The workflows and agents whose code the store has been given."""

import secrets
from typing import Any

from msgspec import Struct

from kortecx import credentials, views
from kortecx.errors import InvalidInput, NotFound
from kortecx.operations._driving import drive
from kortecx.operations._rows import RunFailure, RunPause
from kortecx.operations.declaration import Mode, Namespace, operation
from kortecx.operations.events import Listener
from kortecx.operations.params import IdPrefix, Name, RunRef, Values
from kortecx.operations.site import Site
from kortecx.values import to_json
from kortecx.values.forms import InputForm, form_of


class WorkflowParameter(Struct, frozen=True):
    name: str
    type: str
    form: InputForm
    required: bool
    default: Any
    """In the stored JSON form; None when there is none, it cannot be stored or may be secret."""


class WorkflowInfo(Struct, frozen=True):
    name: str
    is_agent: bool
    doc: str
    parameters: list[WorkflowParameter]
    cron: str | None = None
    zone: str | None = None
    """Of the cron line."""


class WorkflowList(Struct, frozen=True):
    workflows: list[WorkflowInfo]


class StepForms(Struct, frozen=True):
    """How to ask a person for a step's result or arguments. Without its code, anything goes."""

    result: InputForm
    arguments: dict[str, InputForm]


class AgentList(Struct, frozen=True):
    agents: list[WorkflowInfo]


class AgentAnswer(Struct, frozen=True):
    """What an agent made of one message, or why it has no answer yet."""

    instance_id: str
    message_id: str
    """What to rate the answer by."""
    session_id: str
    """Send it with the next message to continue the conversation."""
    status: views.DisplayStatus
    answer: Any
    """All of it, in the stored JSON form."""
    error: RunFailure | None
    pause: RunPause | None
    step_count: int
    duration_ms: int | None
    usage: views.UsageTotals
    models: list[views.ModelUsage]
    proposed_writes: list[views.ProposedWrite]
    chain_links: list[views.ChainLink]
    sources: list[views.Source]


def _default(name: str, value: object) -> Any:
    """A default may be a key, and read-only callers see this list too."""
    if credentials.may_be_one(name, value):
        return None
    try:
        return to_json(value)
    except InvalidInput:
        return None


def _deployed(site: Site) -> list[WorkflowInfo]:
    return [
        WorkflowInfo(
            name,
            workflow.is_agent,
            workflow.doc or "",
            [
                WorkflowParameter(
                    name=p.name,
                    type=p.type,
                    form=form_of(workflow._hints[p.name]),
                    required=p.required,
                    default=None if p.required else _default(p.name, p.default),
                )
                for p in workflow.parameters
            ],
            cron=workflow.schedule.cron if workflow.schedule else None,
            zone=workflow.schedule.zone if workflow.schedule else None,
        )
        for name, workflow in sorted(site.store.workflows.items())
    ]


def require_agent(site: Site, name: str) -> None:
    agents = sorted(known for known, flow in site.store.workflows.items() if flow.is_agent)
    if name not in agents:
        remedy = f"The agents are {', '.join(agents)}." if agents else "Deploy one with --app."
        raise NotFound(f"No agent is called {name!r:.80}. {remedy}")


def new_session() -> str:
    return secrets.token_hex(16)


class Workflows(Namespace[Mode]):
    _name = "workflows"

    @operation("GET", "/workflows")
    def list(self) -> WorkflowList:
        """What can be run, agents included, by name."""
        return WorkflowList(_deployed(self._site))

    @operation("GET", "/runs/{instance_id}/spans/{mote_id}/forms")
    def step_forms(self, instance_id: RunRef, mote_id: IdPrefix) -> StepForms:
        """The inputs that a step's annotations call for, to settle it or to edit it."""
        from kortecx.runtime.extending import find_step

        site = self._site
        run_id = site.run_id(instance_id)
        start = site.store.state(run_id).steps[site.step_id(run_id, mote_id)].proposed
        # Asking for the workflows is what loads the app, and so its steps.
        step = find_step(start.name, start.defined) if site.store.workflows else None
        if step is None:
            return StepForms(result=form_of(Any), arguments={})
        arguments = {name: form_of(hint) for name, hint in step._hints.items()}
        return StepForms(result=form_of(step._returns), arguments=arguments)


class Agents(Namespace[Mode]):
    _name = "agents"

    @operation("GET", "/agents")
    def list(self) -> AgentList:
        """The workflows that answer a message."""
        return AgentList([info for info in _deployed(self._site) if info.is_agent])

    @operation("POST", "/agents/{name}/run", creates=True, slow=True)
    def run(
        self,
        name: Name,
        message: str,
        *,
        session_id: Name | None = None,
        key: Name | None = None,
        connections: Values | None = None,
        on_event: Listener | None = None,
    ) -> AgentAnswer:
        """Send an agent a message and wait for its answer. Hanging up does not stop it.

        Without `session_id` a new session starts. `connections` reach this run's steps and are
        never stored. A message that is sent again with the same `key` gets the same run's answer.
        """
        site, session = self._site, session_id or new_session()
        require_agent(site, name)
        outcome = drive(
            site,
            lambda watch: site.store.run(
                name,
                {"message": message},
                key=key,
                session=session,
                connections=connections or None,
                listener=watch,
            ),
            on_event,
            None,
        )
        entries, live = site.read(outcome.instance_id)
        receipt = views.receipt(entries, site.store.load, live=live)
        return AgentAnswer(
            instance_id=outcome.instance_id,
            message_id=receipt.message_id,
            # A message that was sent before keeps the session that it had then.
            session_id=site.row(outcome.instance_id).session or session,
            status=outcome.status,
            answer=outcome.result,
            error=outcome.error,
            pause=outcome.pause,
            step_count=receipt.step_count,
            duration_ms=receipt.duration_ms,
            usage=receipt.usage,
            models=receipt.models,
            proposed_writes=receipt.proposed_writes,
            chain_links=receipt.chain_links,
            sources=receipt.sources,
        )
