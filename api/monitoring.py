"""/healthz and /metrics. Both read only the database, so probes use no platform's API quota."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import override
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from prometheus_client import CollectorRegistry, make_wsgi_app
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from sqlalchemy.exc import DBAPIError

from tuskmate.memory import access
from tuskmate.memory.operations.health import get_health
from tuskmate.memory.operations.stats import get_usage_totals
from tuskmate.services import Services


def build_routes(services: Services) -> dict[str, WSGIApplication]:
    def check_health(_environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        try:
            services.database.get_schema_version()
            status, body = "200 OK", b"ok\n"
        except DBAPIError:
            status, body = "503 Service Unavailable", b"the database is unreachable\n"
        start_response(status, [("Content-Type", "text/plain")])
        return [body]

    registry = CollectorRegistry(auto_describe=False)
    registry.register(_MetricsCollector(services))
    return {"/healthz": check_health, "/metrics": make_wsgi_app(registry)}


@dataclass(eq=False)
class _MetricsCollector(Collector):
    services: Services

    @override
    def collect(self) -> Iterator[Metric]:
        with self.services.database.begin_transaction() as session:
            principal = access.build_operator_principal(session)
            health = get_health(session, principal, self.services)
            totals = get_usage_totals(session, principal)
        for name, description, value in [
            ("tuskmate_jobs_queued", "Jobs that are due", health.queued),
            ("tuskmate_queue_age_seconds", "Age of the oldest due job", health.oldest_queued_seconds),
            ("tuskmate_jobs_failed", "Permanently failed jobs", len(health.failed)),
            ("tuskmate_index_lag", "Messages not yet embedded", health.index_lag),
            ("tuskmate_extraction_lag", "Messages awaiting extraction", health.awaiting_extraction),
        ]:
            yield GaugeMetricFamily(name, description, value)
        for name, description, label, counts in [
            ("tuskmate_requests", "Requests answered", "skill", totals.requests_by_skill),
            ("tuskmate_tokens", "LLM tokens", "skill", totals.tokens_by_skill),
            ("tuskmate_platform_calls", "API calls this month", "platform", health.platform_calls),
        ]:
            family = CounterMetricFamily(name, description, labels=[label])
            for label_value, count in counts.items():
                family.add_metric([label_value], count)
            yield family
