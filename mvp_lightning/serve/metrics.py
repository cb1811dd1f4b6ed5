"""What `/metrics` shows."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        self.requests = Counter("mvp_requests", "Requests to /predict.", ["status"], registry=registry)
        self.seconds = Histogram("mvp_request_seconds", "Time to answer /predict.", registry=registry)
        self.rows = Counter("mvp_rows", "Rows answered.", ["task"], registry=registry)
        self.batches = Histogram(
            "mvp_batch_rows", "Rows in a batch.", buckets=[2**n for n in range(9)], registry=registry
        )
        self.queued = Gauge("mvp_queued_rows", "Rows waiting for a batch.", registry=registry)
