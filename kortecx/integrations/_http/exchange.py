"""One request and its reply, from the first byte to the step's result."""

import contextlib
import time
import uuid
from collections.abc import Callable, Iterator

import httpx2

from kortecx.facts import ModelUsed, clean_name, derive_id
from kortecx.integrations._http import kept
from kortecx.integrations._http.events import Event, Framing, framing_of, object_in
from kortecx.integrations._http.kept import Body, Kept
from kortecx.integrations._http.reading import Reading
from kortecx.integrations._http.request import Request
from kortecx.integrations._http.usage import provider_at
from kortecx.integrations._steps import Operation, Reporter, Unsuccessful
from kortecx.runtime import extending

CLOSED_STREAM_GRACE_S = 1.0
"""How long a stream goes on once its reader has closed it.

The SDKs stop reading just before the end, and a reply that is whole can be reused and has its
usage. One that still goes on after this is cut off, so that the rest is not paid for. The reader
has had the same bytes either way.
"""

_PROXY_COST_HEADER = "x-litellm-response-cost"


class Exchange:
    """Does no I/O: a transport tells it what arrives, so both transports share it."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.was_sent = False
        """False when the step's outcome came from a record."""
        self.error: httpx2.RequestError | None = None
        self.recorded: ModelUsed | None = None
        """The usage that was reported for the request's own model."""
        self._usage_key = uuid.uuid4().hex
        self._head: httpx2.Response | None = None
        self._chunks: list[bytes] = []
        self._framing: Framing | None = None
        self._reading = Reading(request.model)
        self._is_billed = request.calls_a_model
        self._is_no_answer = False
        self._cut_at: float | None = None

    @property
    def operation(self) -> Operation:
        request = self.request
        return Operation(
            name=request.name,
            kind="model" if request.calls_a_model else "step",
            input=request.identity,
            secrets={"credentials": list(request.secrets.values())},
            depends_on=request.circumstances,
            check=kept.checked,
        )

    @contextlib.contextmanager
    def receiving(self, reporter: Reporter, forward: Callable[[object], None]) -> Iterator[None]:
        """Around the sending. `forward` gets a successful reply's head, and then each chunk."""
        self.was_sent = True
        self._reporter = reporter
        self._forward = forward
        self._began = time.monotonic()
        try:
            yield
        except httpx2.RequestError as error:
            self.error = error
        finally:
            if self._accepted:
                self._read_the_rest()
                self._report()

    def opened(self, response: httpx2.Response) -> None:
        # The body is passed on decoded, so what describes its encoding no longer holds.
        stale = {b"transfer-encoding"}
        if "content-encoding" in response.headers:
            stale |= {b"content-encoding", b"content-length"}
        headers = [pair for pair in response.headers.raw if pair[0].lower() not in stale]
        self._head = httpx2.Response(response.status_code, headers=headers, stream=Body(b"", None))
        self._framing = framing_of(self._media_type, asked_for_events=self.request.asks_for_events)
        if self._accepted:
            self._forward(self._head)

    def received(self, chunk: bytes) -> None:
        self._chunks.append(chunk)
        if not self._accepted:
            return
        for event in self._framing.feed(chunk) if self._framing else ():
            self._read(event)
        self._forward(chunk)
        is_overdue = self._cut_at is not None and time.monotonic() >= self._cut_at
        if is_overdue and not self._reading.has_ended:
            raise httpx2.ReadError("The reader closed the stream before its end.")

    def reader_closed(self) -> None:
        self._cut_at = time.monotonic() + CLOSED_STREAM_GRACE_S

    def result(self) -> Kept:
        """Raises `Unsuccessful` for a reply that a re-run must not reuse."""
        text = "".join(self._reading.texts)
        reply = kept.keep(self.request, self._head, b"".join(self._chunks), text)
        if self._accepted and self._is_billed:
            own = self._reading.billed[0]
            cached = (own.cached_tokens or 0) + (own.cache_write_tokens or 0)
            reply["counted"] = [own.input_tokens, cached, own.output_tokens]
        if self.error:
            reply["error"] = kept.error_entry(self.error)
        if problem := self._problem(reply):
            raise Unsuccessful(problem, reply)
        return reply

    def response(self, reply: Kept) -> httpx2.Response:
        """The whole reply for the client: the real one if it was sent, or else the record's."""
        if not self.was_sent:
            return kept.response_from(reply, self.request)
        if self._head is None:
            raise self.error or httpx2.TransportError("No reply came.")
        body = Body(b"".join(self._chunks), self.error)
        return httpx2.Response(self._head.status_code, headers=self._head.headers, stream=body)

    @property
    def _accepted(self) -> bool:
        return self._head is not None and self._head.is_success

    @property
    def _media_type(self) -> str:
        return self._head.headers.get("content-type", "").lower() if self._head else ""

    def _problem(self, reply: Kept) -> str | None:
        if self.error:
            return f"The request failed with {reply['error'][0]}."
        if reply["status"] >= httpx2.codes.BAD_REQUEST:
            return f"The server answered with status {reply['status']}."
        if not self._accepted:
            return None
        if self._reading.has_error:
            return f"The {'stream' if self._framing else 'reply'} reported an error."
        # Only a model's stream is known to have a last event. Another may simply stop.
        is_models = self.request.goes_to_provider and self.request.asks_for_events
        if self._framing and is_models and not self._reading.has_ended:
            return "The stream stopped before its last event."
        if self._is_no_answer:
            return "The reply is not the JSON of a model's answer."
        return None

    def _read(self, event: Event) -> None:
        had_usage = bool(self._reading.usage)
        text = self._reading.event(event)
        if self._reading.usage and not had_usage:
            self._report()  # The input is paid for, even if the process dies before the end.
        if text:
            self._reporter.emit(text)

    def _read_the_rest(self) -> None:
        if self._framing:
            for event in self._framing.finish():
                self._reading.event(event)
            return
        if "json" in self._media_type or "html" in self._media_type:
            data = object_in(b"".join(self._chunks))
            self._reading.whole(data)
            is_json = b"".join(self._chunks).strip().endswith(b"]") or bool(data)
            self._is_no_answer = self.request.calls_a_model and not is_json
            self._follow_background(data)

    def _follow_background(self, response: dict[str, object]) -> None:
        """A background response has its usage only when it is fetched, perhaps many times.

        Fetching any other stored response shows its usage again, and spends nothing.
        """
        if response.get("background") is True and isinstance(response.get("id"), str):
            self._usage_key = derive_id("background response", str(response["id"]))[:32]
            self._is_billed = self._is_billed or bool(self._reading.usage)

    def _report(self) -> None:
        if not self._is_billed:
            return
        url = self.request.sent.url
        if self._head and _PROXY_COST_HEADER in self._head.headers:
            with contextlib.suppress(ValueError):
                stated = float(self._head.headers[_PROXY_COST_HEADER])
                # The header of a stream is sent before anything has been counted.
                self._reading.usage |= {"cost": stated} if stated else {}
        for number, share in enumerate(self._reading.billed):
            call = ModelUsed(
                step=self._reporter.step_id,
                model=share.model and clean_name(share.model),
                provider=clean_name(provider_at(url.host, url.path)),
                input_tokens=share.input_tokens,
                output_tokens=share.output_tokens,
                cached_tokens=share.cached_tokens,
                cache_write_tokens=share.cache_write_tokens,
                cost_usd=share.cost_usd,
                wall_ms=round((time.monotonic() - self._began) * 1000),
                key=f"{self._usage_key} {number}" if number else self._usage_key,
            )
            extending.record_call(self._reporter, call)
            if number == 0:
                self.recorded = call
