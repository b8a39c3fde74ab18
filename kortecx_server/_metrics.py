"""Prometheus metrics. A scrape reads the journal's running totals, never the journal."""

import platform
from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

import kortecx
from kortecx.storage import sidecars
from kortecx.store import Store

_COUNTERS = {
    "runs_registered": ("Runs registered.", ("run_registered",)),
    "motes_proposed": ("Attempts at a step that began.", ("proposed",)),
    "motes_committed": ("Steps committed, the reused included.", ("committed", "reused")),
    "motes_failed": ("Attempts at a step that failed.", ("failed",)),
    "effects_staged": ("Effects staged before firing.", ("effect_staged",)),
}


class JournalCollector(Collector):
    def __init__(self, store: Store) -> None:
        self._store = store

    def collect(self) -> Iterator[Metric]:
        totals = self._store.journal.totals()
        for name, (about, kinds) in _COUNTERS.items():
            count = sum(totals.by_kind.get(kind, 0) for kind in kinds)
            yield CounterMetricFamily(f"kortecx_{name}", about, value=count)
        by_reason = CounterMetricFamily(
            "kortecx_motes_failed_by_reason", "Failed attempts by reason.", labels=["reason"]
        )
        for reason, count in sorted(totals.failed_by_reason.items()):
            by_reason.add_metric([reason], count)
        yield by_reason
        yield GaugeMetricFamily("kortecx_journal_seq", "The highest seq counted.", value=totals.seq)
        build = GaugeMetricFamily("kortecx_build_info", "Always 1.", labels=["version", "python"])
        build.add_metric([kortecx.__version__, platform.python_version()], 1)
        yield build
        yield from self._recent()

    def _recent(self) -> Iterator[Metric]:
        """What is unknown is left out, because a zero would read as a measurement."""
        if (window := sidecars.telemetry(self._store.backend).window()) is None:
            return
        for name, about, value in (
            ("mote_wall_p50_ms", "Median time of recent model calls.", window.wall_p50_ms),
            ("mote_wall_p95_ms", "95th percentile time of recent model calls.", window.wall_p95_ms),
            ("output_tokens_window", "Output tokens of recent model calls.", window.output_tokens),
        ):
            if value is not None:
                yield GaugeMetricFamily(f"kortecx_{name}", about, value=value)
