"""What the server counts, for Prometheus. No label comes from a client."""

from collections.abc import Callable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector


class Metrics:
    def __init__(self, clients: Callable[[], int], waiting: Callable[[], int]) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        Gauge("cgttrl_clients", "Clients whose state is held", registry=registry).set_function(clients)
        Gauge("cgttrl_waiting_calls", "Calls that wait for the model", registry=registry).set_function(waiting)
        self.sampled_tokens = Counter("cgttrl_sampled_tokens", "Tokens written", registry=registry)
        self.trained_tokens = Counter("cgttrl_trained_tokens", "Tokens learned from", registry=registry)
        self.updates = Counter("cgttrl_updates", "Optimiser steps", registry=registry)
        self.requests = Histogram(
            "cgttrl_request_seconds",
            "From a request's arrival to the end of its reply",
            ["route", "status"],
            buckets=[0.01, 0.1, 1, 10, 100, 1000],
            registry=registry,
        )
