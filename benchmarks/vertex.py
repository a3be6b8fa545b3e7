"""One triggerer with 200 deferred Vertex AI jobs, beside the stock `CustomJobTrigger`."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from airflow_train_provider import VertexTarget
from airflow_train_provider.testing.google import GoogleSimulator

from .fleet import Deferred, launch
from .measuring import GRPC_VARIABLE, sized
from .watching import Cloud, show_costs, watch

INTERVAL = 10
_STOCK_TRIGGER = "airflow.providers.google.cloud.triggers.vertex_ai.CustomJobTrigger"
_STOCK_POOL = {
    "machineSpec": {"machineType": "n1-standard-4"},
    "replicaCount": 1,
    "containerSpec": {"imageUri": "trainer:1", "command": ["python", "train.py"]},
}


def launch_ours(google: GoogleSimulator, jobs: int, interval: float) -> list[Deferred]:
    storage = google.create_bucket("models")
    target = VertexTarget(
        project=google.project, region=google.region, endpoint=google.endpoint, storage=storage
    )
    return launch(target, jobs, interval)


def _launch_stock(google: GoogleSimulator, jobs: int) -> list[Deferred]:
    url = f"{google.endpoint}/v1/projects/{google.project}/locations/{google.region}/customJobs"
    body = {"displayName": "stock", "jobSpec": {"workerPoolSpecs": [_STOCK_POOL]}}
    session = google.session()
    numbers = [session.post(url, json=body).json()["name"].rpartition("/")[2] for _ in range(jobs)]
    shared = {"project_id": google.project, "location": google.region, "poll_interval": INTERVAL}
    return [Deferred(number, (_STOCK_TRIGGER, {**shared, "custom_job_id": number})) for number in numbers]


@contextmanager
def _grpc_front(google: GoogleSimulator) -> Iterator[str]:
    """Yield an address that answers `GetCustomJob` from the simulator, which speaks only REST."""
    import grpc  # type: ignore[import-untyped]
    from google.cloud.aiplatform_v1 import CustomJob, GetCustomJobRequest

    session = google.session()

    def get(request: Any, _context: object) -> Any:
        reply = session.get(f"{google.endpoint}/v1/{request.name}")
        reply.raise_for_status()
        return CustomJob.from_json(reply.text, ignore_unknown_fields=True)

    method = grpc.unary_unary_rpc_method_handler(get, GetCustomJobRequest.deserialize, CustomJob.serialize)
    service = grpc.method_handlers_generic_handler(
        "google.cloud.aiplatform.v1.JobService", {"GetCustomJob": method}
    )
    server = grpc.server(ThreadPoolExecutor(4), [service])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        yield f"127.0.0.1:{port}"
    finally:
        server.stop(0)


def main() -> None:
    jobs, ending = sized(200, 20), sized(100, 10)
    with GoogleSimulator() as google:
        os.environ.update(google.environment())
        cloud = Cloud(
            google, ("GetCustomJob", "ListCustomJobs"), ("ListLogEntries",), "storage", google.finish_job
        )

        google.settings.run_processes = False
        with _grpc_front(google) as address:
            env = {**os.environ, GRPC_VARIABLE: address}
            stock = watch(cloud, _launch_stock(google, jobs), env, seconds=sized(20, 10), ending=ending)

        google.reset()
        google.settings.run_processes = False
        fleet = launch_ours(google, jobs, INTERVAL)
        google.settings.rate_limits = True
        ours = watch(cloud, fleet, os.environ, seconds=sized(190, 20), ending=ending)
    show_costs(stock, ours)


if __name__ == "__main__":
    main()
