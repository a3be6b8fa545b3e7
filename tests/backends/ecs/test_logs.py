import pytest

from airflow_train_provider.backends import connect


@pytest.fixture
def launch(aws, ecs_target):
    """Return the ARN of a running task that logs to a region."""
    aws.settings.run_processes = False

    def launched(region):
        options = {"awslogs-group": "theirs", "awslogs-region": region, "awslogs-create-group": "true"}
        logging = {"logDriver": "awslogs", "options": options}
        container = {"name": "main", "image": "python", "memory": 64, "logConfiguration": logging}
        ecs = aws.client("ecs")
        ecs.register_task_definition(family="theirs", containerDefinitions=[container])
        [task] = ecs.run_task(cluster="training", taskDefinition="theirs")["tasks"]
        aws.advance(1)
        return task["taskArn"]

    return launched


def test_a_token_that_has_expired_neither_loses_nor_repeats_a_line(aws, ecs_target, launch):
    backend, arn = connect(ecs_target), launch(aws.region)
    aws.write_log(arn, "early")
    page = backend.read_logs(arn, None)
    lines = list(page.lines)
    aws.advance(25 * 3600)
    aws.write_log(arn, "late")

    for _ in range(3):
        page = backend.read_logs(arn, page.cursor)
        lines += page.lines

    assert lines == ["early", "late"]
    errors = [call.error for call in aws.calls if call.operation == "GetLogEvents"]
    assert errors == [None, "InvalidParameterException", None, None]


def test_a_stream_is_read_in_its_own_region(aws, ecs_target, launch):
    arn = launch("eu-west-1")
    aws.write_log(arn, "far away")
    assert connect(ecs_target).read_logs(arn, None).lines == ["far away"]
    assert {call.region for call in aws.calls if call.service == "logs"} == {"eu-west-1"}
