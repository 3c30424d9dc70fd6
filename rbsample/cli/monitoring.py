"""What watches a recording as it is made: incidents and metrics."""

import argparse
import os
import time
from functools import partial

import psutil

from rbsample.cli.messages import explain, say, warn
from rbsample.cli.session import Session
from rbsample.operations.details import Details
from rbsample.output.incidents.watcher import Watcher
from rbsample.output.plan import Plan
from rbsample.output.present import Present
from rbsample.output.recorder import Recorder
from rbsample.output.ring import Ring
from rbsample.output.totals import Totals
from rbsample.profile.model import LATE, TICKS, UNREADABLE_SAMPLES, Batch
from rbsample.sampling.snapshots.process import snapshot_process
from rbsample.workers import Worker


class Monitoring:
    def __init__(
        self,
        args: argparse.Namespace,
        plan: Plan,
        session: Session,
        recorder: Recorder,
        totals: Totals,
        metrics_address: tuple[str, int] | None,
    ) -> None:
        assert plan.incidents
        self._plan, self._session, self._recorder, self._totals = plan, session, recorder, totals
        self._present = Present()
        self._failures: set[type] = set()
        details = Details(not args.no_operations, False, args.show_secrets)
        snapshot = partial(snapshot_process, force_version=args.force_version, tags=args.tag, details=details)
        self._watcher = Watcher(plan.incidents, args.slow, snapshot, not args.no_source, say, warn)
        self._metrics = None
        if metrics_address:
            from rbsample.output.metrics import Metrics

            self._metrics = Metrics(metrics_address, self._own_figures)
            say(f"Serving metrics at {self._metrics.url}")

    def add(self, batch: Batch) -> None:
        try:
            self._present.add(batch)
            noticed = self._watcher.add(batch, self._present, self._recorder.raw.descriptor)
            if self._metrics:
                self._metrics.add(batch, self._present, noticed)
        except Exception as error:  # the recording matters more
            if os.environ.get("RBSAMPLE_DEBUG"):
                raise
            if type(error) not in self._failures:
                self._failures.add(type(error))
                warn(f"incidents and metrics may be incomplete: {explain(error)}")

    def close(self) -> None:
        self._watcher.close()
        if self._metrics:
            self._metrics.close()

    def _own_figures(self) -> dict[str, float]:
        counters, finder = self._totals.counters, self._session.finder
        figures = {
            "cpu_seconds_total": time.process_time() + Worker.cpu_seconds,
            "resident_bytes": psutil.Process().memory_info().rss,
            "rate_hertz": 1e9 / self._present.header.period_ns if self._present.now_ns else 0,
            "ticks_total": counters[TICKS],
            "late_ticks_total": counters[LATE],
            "unreadable_samples_total": counters[UNREADABLE_SAMPLES],
            "left_out_processes": len(finder.left_out) if finder else 0,
            "unsaved_incidents_total": self._watcher.not_saved,
        }
        if isinstance(ring := self._plan.raws, Ring):
            figures |= {
                "ring_bytes": ring.size,
                "unwritten_periods": ring.unsaved,
                "lost_periods_total": ring.lost,
            }
        if uploader := self._recorder.uploader:
            figures |= {"uploads_total": uploader.sent, "dropped_uploads_total": uploader.given_up}
        return figures
