"""The server's Prometheus metrics."""

from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from oneclass.detector import Detector, Verdict
from oneclass.detector.drift import Drift, Kind
from oneclass.serving.limits import Allowance

_SECONDS = 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30
_P_VALUES = 0.01, 0.02, 0.05, 0.1, 0.25, 0.5, 0.75, 1


class Metrics:
    """Counts replies and verdicts. No label holds anything that a client has sent."""

    def __init__(self, detector: Detector, queue: Allowance) -> None:
        registry = self.registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self._requests = Counter(
            "oneclass_requests", "Replies to /score.", ["status"], registry=registry
        )
        self._verdicts = Counter(
            "oneclass_verdicts", "Images judged.", ["verdict"], registry=registry
        )
        self._seconds = Histogram(
            "oneclass_request_seconds", "Time to a verdict.", buckets=_SECONDS, registry=registry
        )
        self._p_values = Histogram(
            "oneclass_p_value", "The verdicts' p-values.", buckets=_P_VALUES, registry=registry
        )
        for verdict in ("normal", "anomalous"):  # a rate needs the zero before the first alarm
            self._verdicts.labels(verdict)
        self._gauge("queue_length", "Images that await a verdict.").set_function(lambda: queue.used)
        self._gauge("threshold", "Scores above it are anomalous.").set(detector.threshold)
        self._gauge("false_alarm_rate", "The rate to expect.").set(detector.false_alarm_rate)
        self._gauge("drift_check", "1 if the check is on.").set(not detector.drift.off)
        self._drift = self._gauge("drift", "1 while the recent frames have moved so.", "kind")
        self._show_drift(None)

    def _show_drift(self, drift: Drift | None) -> None:
        for kind in get_args(Kind):
            self._drift.labels(kind).set(drift is not None and kind in drift.kinds)

    def _gauge(self, name: str, meaning: str, *labels: str) -> Gauge:
        return Gauge(f"oneclass_{name}", meaning, labels, registry=self.registry)

    def count_reply(self, status: int, seconds: float) -> None:
        self._requests.labels(status).inc()
        if status == 200:
            self._seconds.observe(seconds)

    def count_verdict(self, verdict: Verdict) -> None:
        self._verdicts.labels("anomalous" if verdict.anomalous else "normal").inc()
        self._p_values.observe(verdict.p_value)
        self._show_drift(verdict.drift)
