"""An OpenTelemetry span exporter that writes to a store in this process. A trace becomes a run."""

import logging
import os
from collections.abc import Sequence

import kortecx
from kortecx.errors import KortecxError, MissingExtra
from kortecx.formats import OtlpReceiver

try:
    from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
    from opentelemetry.sdk.trace import ReadableSpan
    from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult
except ImportError as error:
    raise MissingExtra.named("otel", "The span exporter") from error

__all__ = ["KortecxSpanExporter"]

_log = logging.getLogger("kortecx.otel")


class KortecxSpanExporter(SpanExporter):
    """Takes an open store, or a location as for `kortecx.open`. It closes only what it opened.

    A fault of the store is logged and reported to the SDK; it never reaches the traced code.
    """

    def __init__(self, store: "kortecx.Store | str | os.PathLike[str] | None" = None) -> None:
        self.store = store if isinstance(store, kortecx.Store) else kortecx.open(store)
        self._opened_here = self.store is not store
        self._receiver: OtlpReceiver | None = OtlpReceiver(
            self.store.backend, prices=self.store.pricer
        )

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        if (receiver := self._receiver) is None:
            return SpanExportResult.FAILURE
        try:
            received = receiver.receive(encode_spans(spans).SerializeToString(), protobuf=True)
        except (KortecxError, ValueError) as error:  # protobuf refuses a lone surrogate
            _log.warning("%d spans were not stored: %s", len(spans), error)
            return SpanExportResult.FAILURE
        for warning in received.warnings:
            _log.warning("%s", warning)
        return SpanExportResult.FAILURE if received.rejected_spans else SpanExportResult.SUCCESS

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        """Spans are on disk by the time `export` returns."""
        return True

    def shutdown(self) -> None:
        self._receiver = None
        if self._opened_here:
            self.store.close()
