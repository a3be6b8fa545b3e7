"""The Open Inference preset against a real MLServer, which `make test-live` installs."""

import json
import os
import signal
import subprocess
from contextlib import suppress

import pytest
import requests

from airflow_train_provider import HttpRequest, HttpServer
from airflow_train_provider.hooks.compat import AirflowException
from airflow_train_provider.testing.ports import free_port
from examples.playground import ROOT
from tests.support.waiting import until

from .harness import ask, changes, digits, promote, roll_back, steady_client

pytestmark = pytest.mark.live

BIN = ROOT / ".venv-mlserver" / "bin"
FIT = """
import joblib, sys
from sklearn.datasets import load_digits
from sklearn.linear_model import RidgeClassifier
images, labels = load_digits(return_X_y=True)
for shift in range(3):
    joblib.dump(RidgeClassifier().fit(images, (labels + shift) % 10), f"{sys.argv[1]}/{shift}.joblib")
"""


@pytest.fixture
def mlserver(tmp_path, connect):
    assert (BIN / "mlserver").exists(), "Install it: `make test-live`."
    repository = tmp_path / "repository"
    repository.mkdir()
    http, grpc = free_port(), free_port()
    settings = {"host": "127.0.0.1", "http_port": http, "grpc_port": grpc, "metrics_endpoint": None}
    (repository / "settings.json").write_text(json.dumps({**settings, "parallel_workers": 0, "debug": False}))
    url = f"http://127.0.0.1:{http}"
    connect(url)

    def is_live():
        assert process.poll() is None, "MLServer exited"
        with suppress(requests.ConnectionError):
            return requests.get(f"{url}/v2/health/live", timeout=30).ok

    with subprocess.Popen(
        [BIN / "mlserver", "start", repository], cwd=tmp_path, start_new_session=True
    ) as process:
        try:
            until(is_live, timeout=180, interval=0.2)
            yield url, repository
        finally:
            os.killpg(process.pid, signal.SIGKILL)


def test_no_request_fails_through_reloads_failed_ones_and_a_rollback(mlserver, shelf, tmp_path):
    url, repository = mlserver
    subprocess.run([BIN / "python", "-c", FIT, tmp_path], check=True)
    # Model n adds n to the right digit, so an answer tells which one is serving.
    zero, one, two = (shelf.add((tmp_path / f"{n}.joblib").read_bytes(), name="fit.joblib") for n in range(3))
    pixels = next(pixels for pixels, label in digits.split()[1] if label == 0)
    body = {"inputs": [{"name": "image", "shape": [1, 64], "datatype": "FP32", "data": pixels}]}

    def server(expected):
        return HttpServer.open_inference(
            conn_id="model",
            model="digits",
            repository=repository,
            settings={"implementation": "mlserver_sklearn.SKLearnModel"},
            probe=HttpRequest(body=body, expect={"outputs": [{"data": [expected]}]}),
        )

    def predict():
        status, reply = ask(f"{url}/v2/models/digits/infer", body)
        return reply["outputs"][0]["data"][0] if status == 200 else status

    for bad in (shelf.add(b"not a model"), two):
        with pytest.raises(AirflowException, match="is back in service"):
            promote(bad, server(0))
        assert predict() == 404
    promote(zero, server(0))
    with steady_client(predict) as so_far:
        promote(one, server(1))
        so_far()
        for bad in (shelf.add(b"not a model"), two):
            with pytest.raises(AirflowException, match=f"{one} is back in service"):
                promote(bad, server(1))
            assert predict() == 1
        roll_back(server(0), shelf)
        assert changes(answer for answer in so_far() if answer != 2) == [0, 1, 0]
    assert sorted(path.name for path in (repository / "digits").iterdir()) == ["3", "model-settings.json"]
