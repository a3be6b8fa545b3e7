import asyncio
import json
import os

import pytest
from botocore.exceptions import ClientError
from botocore.httpsession import URLLib3Session

from airflow_train_provider import TrainingJob
from airflow_train_provider.backends import connect
from airflow_train_provider.operators import TrainOperator
from tests.support.airflow import Task


@pytest.fixture
def set_connection(aws, monkeypatch):
    """Store a variant of `aws_default`. The machine's own credentials work too, under another key."""
    usual = json.loads(os.environ["AIRFLOW_CONN_AWS_DEFAULT"])

    def store(conn_id="aws_default", login="OURS", **extra):
        connection = {**usual, "login": login, "extra": {**usual["extra"], **extra}}
        monkeypatch.setenv(f"AIRFLOW_CONN_{conn_id.upper()}", json.dumps(connection))

    return store


@pytest.fixture
def sent(monkeypatch):
    """The access key and the `verify` setting of each request, which the simulator does not record."""
    requests, send = [], URLLib3Session.send

    def note(session, request):
        key = request.headers["Authorization"].decode().partition("Credential=")[2].partition("/")[0]
        requests.append({"key": key, "verify": session._verify})
        return send(session, request)

    monkeypatch.setattr(URLLib3Session, "send", note)
    return requests


def meet_expiry(aws, backend):
    aws.fail("ecs", "ListTasks", "expired_token", times=None)  # botocore repeats the call.
    with pytest.raises(ClientError, match="ExpiredToken"):
        backend.list_live()
    aws.clear_faults()


def test_with_no_connection_the_machines_credentials_serve(ecs_target, sent, monkeypatch):
    monkeypatch.delenv("AIRFLOW_CONN_AWS_DEFAULT")
    backend = connect(ecs_target)
    assert backend.list_live() == []
    assert backend.store.read("s3://models/x") is None
    assert {request["key"] for request in sent} == {os.environ["AWS_ACCESS_KEY_ID"]}


@pytest.mark.parametrize("named", [None, "production"])
def test_a_connection_that_goes_missing_does_not_change_who_we_are(
    aws, ecs_target, set_connection, sent, monkeypatch, named
):
    conn_id = named or "aws_default"
    set_connection(conn_id)
    backend = connect({**ecs_target, "aws_conn_id": named})
    meet_expiry(aws, backend)

    monkeypatch.delenv(f"AIRFLOW_CONN_{conn_id.upper()}")
    for action in (backend.list_live, lambda: backend.store.read("s3://models/x")):
        with pytest.raises(ConnectionError, match=f"did not find the connection '{conn_id}'"):
            action()

    set_connection(conn_id)
    assert backend.list_live() == []
    assert {request["key"] for request in sent} == {"OURS"}


def test_the_connection_is_read_again_once_its_token_has_expired(aws, ecs_target, set_connection, sent):
    set_connection(login="OLD")
    backend = connect(ecs_target)
    backend.list_live()
    set_connection(login="NEW")
    meet_expiry(aws, backend)
    assert backend.list_live() == []
    assert [request["key"] for request in sent[-2:]] == ["OLD", "NEW"]


def test_a_trigger_keeps_the_targets_region_and_the_connections_verify(
    aws, ecs_target, set_connection, sent, monkeypatch
):
    aws.settings.run_processes = False
    set_connection(region_name="eu-west-1", verify=False)
    monkeypatch.setenv("AWS_DEFAULT_REGION", "eu-west-1")
    job, target = TrainingJob(image="python", command="true"), {**ecs_target, "region": aws.region}
    task = Task(TrainOperator(task_id="train", job=job, target=target))
    deferral = task.start()
    aws.advance(1)
    aws.finish_task(aws.launches()[0]["taskArn"])
    aws.calls.clear()
    sent.clear()

    asyncio.run(asyncio.wait_for(task.fire(deferral), 30))

    used = {(call.service, call.region) for call in aws.calls}
    assert used == {("ecs", aws.region), ("logs", aws.region), ("s3", aws.region)}
    assert {request["verify"] for request in sent} == {False}


def test_a_listing_crosses_pages(aws, ecs_target, monkeypatch):
    monkeypatch.setenv("MOTO_S3_DEFAULT_MAX_KEYS", "2")
    store = connect(ecs_target).store
    uris = [f"s3://models/run/{name}" for name in ("a", "b c#?", "d/é", "e", "f")]
    for uri in [*uris, "s3://models/runs"]:
        store.write(uri, b"12")
    assert list(store.list("s3://models/run/")) == [(uri, 2) for uri in uris]
    assert [entry.uri for entry in store.list("s3://models/run/", after=uris[1])] == uris[2:]
    assert sum(call.operation == "ListObjectsV2" for call in aws.calls) == 3 + 2
