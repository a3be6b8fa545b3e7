import asyncio
import json

import pytest

from airflow_train_provider import TrainingJob
from airflow_train_provider.backends import connect
from airflow_train_provider.core.errors import AccessDeniedError, InputError
from tests.backends.vertex.driving import calls, launch, plan, status, train, until_running

DELEGATE = "delegate@simulated-project.iam.gserviceaccount.com"


def test_a_named_connection_must_exist(google, vertex_target):
    backend = connect({**vertex_target, "gcp_conn_id": "production"})
    for action in (backend.list_live, lambda: backend.store.read("gs://models/x")):
        with pytest.raises(InputError, match="'production', which Airflow does not have"):
            action()
    assert google.calls == []


def test_with_no_connection_the_machines_credentials_and_project_serve(google, vertex_target, monkeypatch):
    monkeypatch.delenv("AIRFLOW_CONN_GOOGLE_CLOUD_DEFAULT")
    target = {name: value for name, value in vertex_target.items() if name != "project"}
    assert plan(target).requests[0].body["parent"] == f"projects/{google.project}/locations/us-central1"
    assert connect(target).list_live() == []


def test_a_default_connection_that_goes_missing_does_not_change_who_we_are(google, backend, monkeypatch):
    google.fail("aiplatform", "*", "access_denied")
    with pytest.raises(AccessDeniedError):
        backend.list_live()
    monkeypatch.delenv("AIRFLOW_CONN_GOOGLE_CLOUD_DEFAULT")
    assert backend.list_live() == []
    assert len(calls(google, "Token")) == 1


def test_a_key_that_cannot_be_read_names_its_connection(vertex_target, monkeypatch):
    connection = {"conn_type": "google_cloud_platform", "extra": {"keyfile_dict": "{"}}
    monkeypatch.setenv("AIRFLOW_CONN_BROKEN", json.dumps(connection))
    with pytest.raises(InputError, match="key of the connection 'broken'"):
        connect({**vertex_target, "gcp_conn_id": "broken"}).list_live()


def test_every_service_is_called_as_the_impersonated_account(google, vertex_target):
    google.settings.run_processes = False
    backend = connect({**vertex_target, "impersonation_chain": DELEGATE})
    with google.intercept():
        backend.read_logs(launch(backend), None)
        backend.store.write("gs://models/x", b"1")
        used = {
            (call.service, call.principal) for call in google.calls if call.service[:3] not in ("oau", "iam")
        }
        assert used == {("aiplatform", DELEGATE), ("logging", DELEGATE), ("storage", DELEGATE)}

        google.deny("iam.serviceAccounts.getAccessToken")
        with pytest.raises(AccessDeniedError, match=DELEGATE):
            connect({**vertex_target, "impersonation_chain": DELEGATE}).list_live()


def test_a_trigger_acts_as_the_impersonated_account(google, vertex_target):
    google.settings.run_processes = False
    task = train(TrainingJob(image="x"), {**vertex_target, "impersonation_chain": DELEGATE})
    with google.intercept():
        deferral = task.start()
        google.finish_job(until_running(google))
        google.calls.clear()
        asyncio.run(task.fire(deferral))
    used = {(call.service, call.principal) for call in google.calls if call.service[:3] not in ("oau", "iam")}
    assert used == {("aiplatform", DELEGATE), ("logging", DELEGATE), ("storage", DELEGATE)}


def test_an_expired_token_is_renewed_and_a_refusal_is_told_from_an_outage(google, backend):
    job_id = launch(backend)
    google.fail("aiplatform", "GetCustomJob", "expired_token")
    assert status(backend, job_id).ending is None
    assert len(calls(google, "Token")) == 2

    google.fail("aiplatform", "GetCustomJob", "server_error")
    with pytest.raises(Exception, match="503") as outage:
        status(backend, job_id)
    assert not isinstance(outage.value, AccessDeniedError | InputError)

    google.deny("aiplatform.customJobs.get", "storage.objects.get")
    for action in (lambda: status(backend, job_id), lambda: backend.store.read("gs://models/x")):
        with pytest.raises(AccessDeniedError):
            action()


def test_a_missing_bucket_is_not_a_missing_file(backend):
    store = backend.store
    for action in (store.read, lambda uri: store.write(uri, b""), lambda uri: list(store.list(uri))):
        with pytest.raises(InputError, match="gs://nowhere does not exist"):
            action("gs://nowhere/record.json")


def test_a_listing_crosses_pages_and_leaves_out_folders(google, backend):
    google.settings.page_size = 2
    uris = [f"gs://models/run/{name}" for name in ("a", "b c#?", "d/é", "e", "f")]
    for uri in [*uris, "gs://models/runs"]:
        backend.store.write(uri, b"12")
    google.path("gs://models/run/empty").mkdir()
    assert list(backend.store.list("gs://models/run/")) == [(uri, 2) for uri in uris]
    assert [entry.uri for entry in backend.store.list("gs://models/run/", after=uris[1])] == uris[2:]
    assert backend.store.read(uris[1]).data == b"12"
