"""The half of `runs` that executes workflow code or waits for it."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec import Struct

from kortecx import operations
from kortecx.errors import Conflict, RunHeld
from kortecx.facts import EffectsPolicy, Limits
from kortecx.operations._rows import Outcome, outcome
from kortecx.operations.declaration import Mode, Namespace, operation
from kortecx.operations.params import Instant, Name, RunRef, Seconds, Seq, Values
from kortecx.views.deploys import RunCheck


class RunChecks(Struct, frozen=True):
    """What a deploy would do to the unended runs, oldest first."""

    runs: list[RunCheck]


class Execution(Namespace[Mode]):
    _name = "runs"

    @operation("POST", "/runs", creates=True, slow=True)
    def run(
        self,
        name: Name,
        args: Values | None = None,
        *,
        key: Name | None = None,
        session: Name | None = None,
        tags: Sequence[Name] = (),
        limits: Limits | None = None,
        timeout_s: Seconds | None = None,
        on_event: operations.Listener | None = None,
    ) -> Outcome:
        """Run a deployed workflow until it ends or pauses, or until `timeout_s` has passed.

        The same `key` resumes or returns the same run. A run that fails is an outcome, not an
        error. One that outlasts `timeout_s` goes on for as long as its process does.
        """
        from kortecx.operations._driving import drive

        store = self._site.store
        return drive(
            self._site,
            lambda watch: store.run(
                name, args, key=key, session=session, tags=tags, limits=limits, listener=watch
            ),
            on_event,
            timeout_s,
            joined=lambda: store.journal.key(name, key) if key else None,
        )

    @operation("POST", "/queue", creates=True)
    def start(
        self,
        name: Name,
        args: Values | None = None,
        *,
        key: Name | None = None,
        session: Name | None = None,
        tags: Sequence[Name] = (),
        limits: Limits | None = None,
        at: Instant | None = None,
    ) -> Outcome:
        """Queue a run for a worker, and return as soon as it is stored. It starts from `at` on."""
        run = self._site.store.start(
            name, args, key=key, session=session, tags=tags, limits=limits, at=at
        )
        return outcome(self._site, run.state, (0, 0))

    @operation("POST", "/runs/{instance_id}/resume", slow=True)
    def resume(
        self,
        instance_id: RunRef,
        *,
        limits: Limits | None = None,
        connections: Values | None = None,
        timeout_s: Seconds | None = None,
        on_event: operations.Listener | None = None,
    ) -> Outcome:
        """Carry on with a paused or interrupted run. Each of `limits` replaces the run's own.

        A gateway's own worker may have taken the run first. The call then waits for it. A run that
        was given `connections` needs them again, as they are never stored.
        """
        from kortecx.operations._driving import Watch, drive, wait_for

        site, run_id = self._site, self._site.run_id(instance_id)
        bystander = Watch(site, on_event)
        try:
            return drive(
                site,
                lambda watch: site.store.resume(
                    run_id, limits=limits, connections=connections or None, listener=watch
                ),
                on_event,
                timeout_s,
            )
        except RunHeld:
            if not site.served or limits is not None:
                raise
        return wait_for(site, run_id, bystander, timeout_s)

    @operation("POST", "/runs/{instance_id}/rerun", slow=True)
    def rerun(
        self,
        instance_id: RunRef,
        changes: Values | None = None,
        *,
        results: Values | None = None,
        redo: Sequence[Name] = (),
        effects: EffectsPolicy = "ask",
        key: Name | None = None,
        tags: Sequence[Name] = (),
        wait: bool = True,
        timeout_s: Seconds | None = None,
        on_event: operations.Listener | None = None,
    ) -> Outcome:
        """Start a new run with some arguments changed, reusing every step that they do not reach.

        `results` makes a fork, which goes on as if these steps had returned these values. A step is
        given by its name, as `lookup#2` for the second of that name, or by its id.
        `redo` names steps to execute regardless. Without `wait`, the new run is queued. If nothing
        differs, the answer is the source run itself. The same `key` gives the same re-run, so a
        request that is sent twice starts one. `tags` are added to those of the source.
        """
        from kortecx.operations._driving import drive

        store, run_id = self._site.store, self._site.run_id(instance_id)
        ended = drive(
            self._site,
            lambda watch: store.rerun(
                run_id,
                changes,
                results=results,
                redo=redo,
                effects=effects,
                key=key,
                tags=tags,
                wait=wait,
                listener=watch,
            ),
            on_event,
            timeout_s,
            joined=lambda: store.journal.key(self._site.row(run_id).name, key) if key else None,
        )
        if self._site.served and ended.instance_id == run_id:
            _refuse_if_outdated()
        return ended

    @operation("POST", "/runs/{instance_id}/replay", slow=True)
    def replay(self, instance_id: RunRef, *, live: Sequence[Name] = ()) -> Outcome:
        """Run today's code against the record, writing nothing. `live` steps really execute."""
        run = self._site.store.replay(self._site.run_id(instance_id), live=live)
        return outcome(self._site, run.state, (run.executed, run.reused))

    @operation("POST", "/checks", slow=True)
    def check(self, *, instance_id: RunRef | None = None) -> RunChecks:
        """What each unended run would do under today's code. Nothing executes or is written."""
        return RunChecks(self._site.store.check(self._site.optional_run_id(instance_id)))

    @operation("GET", "/runs/{instance_id}/outcome", slow=True)
    def wait(
        self,
        instance_id: RunRef,
        *,
        timeout_s: Seconds | None = None,
        since: Seq = 0,
        on_event: operations.Listener | None = None,
    ) -> Outcome:
        """Wait until the run ends or needs a person, or until `timeout_s` has passed.

        It also returns for a run that waits for a message, or for a time beyond `timeout_s` (by
        default a minute).

        It executes nothing, so a run that no worker takes is waited for in vain. `on_event` gets
        the events after `since`.
        """
        from kortecx.operations._driving import Watch, wait_for

        site = self._site
        return wait_for(site, site.run_id(instance_id), Watch(site, on_event, since), timeout_s)

    @operation("POST", "/runs/{instance_id}/cancel")
    def cancel(self, instance_id: RunRef) -> Outcome:
        """End the run. One that is executing is asked to stop, and does so at its next step."""
        site = self._site
        return outcome(site, site.store.cancel(site.run_id(instance_id), by=site.party).state)


def _refuse_if_outdated() -> None:
    """Whoever has edited a file and asks for a re-run must not be told that nothing differs."""
    from kortecx.runtime.extending import outdated_files

    if files := outdated_files():
        raise Conflict(
            f"The gateway's loaded code is older than {', '.join(files[:5])} on disk, and by the "
            "old code nothing differs. Restart the gateway, then re-run."
        )
