"""Telemetry and feedback."""

from kortecx.errors import InvalidInput
from kortecx.operations.declaration import Mode, Namespace, operation
from kortecx.operations.params import PAGE_DEFAULT, Comment, IdPrefix, Limit, Name, RunRef, Seq
from kortecx.storage import sidecars


class Telemetry(Namespace[Mode]):
    _name = "telemetry"

    @operation("GET", "/telemetry")
    def list(
        self,
        *,
        instance_id: RunRef | None = None,
        mote_id: IdPrefix | None = None,
        limit: Limit = PAGE_DEFAULT,
        before_seq: Seq | None = None,
    ) -> sidecars.TelemetryPage:
        """Model and tool calls, newest first. The start of a `mote_id` needs an `instance_id`."""
        run_id = self._site.optional_run_id(instance_id)
        if mote_id is not None and len(mote_id) < 64:
            if run_id is None:
                raise InvalidInput(f"Give all 64 digits of step {mote_id}, or name its run too.")
            mote_id = self._site.step_id(run_id, mote_id)
        return sidecars.telemetry(self._site.store.backend).list(
            run_id=run_id, step_id=mote_id and mote_id.lower(), before_seq=before_seq, limit=limit
        )

    @operation("GET", "/telemetry/summary")
    def summary(self, *, instance_id: RunRef | None = None) -> sidecars.TelemetrySummary:
        """Exact totals by model, of one run or of all."""
        run_id = self._site.optional_run_id(instance_id)
        return sidecars.telemetry(self._site.store.backend).summary(run_id=run_id)

    @operation("POST", "/telemetry/rebuild", slow=True)
    def rebuild(self) -> sidecars.Rebuilt:
        """Fill telemetry again from the journal."""
        return sidecars.telemetry(self._site.store.backend).rebuild()


class Feedback(Namespace[Mode]):
    _name = "feedback"

    @operation("POST", "/feedback")
    def submit(
        self,
        message_id: Name,
        rating: sidecars.Rating,
        *,
        instance_id: RunRef | None = None,
        comment: Comment = "",
    ) -> sidecars.FeedbackRow:
        """Rate an answer, replacing an earlier rating. The submitter is whoever is calling."""
        return sidecars.feedback(self._site.store.backend).submit(
            message_id,
            rating,
            submitted_by=self._site.party,
            run_id=self._site.optional_run_id(instance_id),
            comment=comment,
        )

    @operation("GET", "/feedback")
    def list(
        self,
        *,
        instance_id: RunRef | None = None,
        limit: Limit = PAGE_DEFAULT,
        before_seq: Seq | None = None,
    ) -> sidecars.FeedbackPage:
        """Ratings, newest first."""
        return sidecars.feedback(self._site.store.backend).list(
            run_id=self._site.optional_run_id(instance_id), before_seq=before_seq, limit=limit
        )
