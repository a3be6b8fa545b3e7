"""What the runner costs a trainer: at its start, and in each step of 20 ms that reports its metrics."""

import json
import os
import tempfile
from pathlib import Path
from statistics import median, quantiles

from .measuring import show, sized
from .running import measured, trainer, under_runner
from .s3_stub import s3_stub

_TRAINER = """
os.sched_setaffinity(0, %r)
started_at = time.time()
for step in range(%d):
    due = time.thread_time() + 0.02
    while time.thread_time() < due:
        pass
    print(f"step {step}: loss 0.41")
    print("@train", json.dumps({"step": step, "metrics": {"loss": 0.41, "accuracy": 0.93}}))
    if step %% 100 == 99:
        with open(f"{folder}/step-{step}.pt", "wb") as file:
            file.write(bytes(1 << 20))
        print("@train", json.dumps({"checkpoint": f"step-{step}.pt"}))
print("times", json.dumps([started_at, time.time()]))
"""


def _train(steps: int, cores: list[int], wrapped: bool, place: str) -> tuple[float, float, float, float]:
    """Return the seconds until the trainer starts, those of its steps, and the process's CPU and MiB."""
    with tempfile.TemporaryDirectory() as folder:
        log, script = Path(folder, "log"), _TRAINER % (cores, steps)
        if wrapped:
            usage = under_runner(script, place, log)
        else:
            usage = measured(trainer(script), {**os.environ, "TRAIN_CHECKPOINT_DIR": folder}, log)
        [times] = [line for line in log.read_text().splitlines() if line.startswith("times ")]
    started_at, ended_at = json.loads(times.removeprefix("times "))
    return started_at - usage.began_at, ended_at - started_at, usage.cpu, usage.mib


def _column(runner_cores: list[int], trainer_cores: list[int]) -> list[object]:
    steps, rounds = sized(250, 100), range(sized(9, 2))
    os.sched_setaffinity(0, runner_cores)
    with s3_stub():
        runs = [
            [_train(steps, trainer_cores, wrapped, f"s3://models/{each}") for wrapped in (False, True)]
            for each in rounds
        ]
        idle_cpu = median(_train(0, trainer_cores, True, f"s3://models/idle-{each}")[2] for each in rounds)
    bare, wrapped = (
        [median(column) for column in zip(*side, strict=True)] for side in zip(*runs, strict=True)
    )
    low, middle, high = quantiles(under[1] / alone[1] - 1 for alone, under in runs)
    return [
        wrapped[0] - bare[0],
        f"{middle:.2%}",
        f"{low:.2%} to {high:.2%}",
        f"{(wrapped[2] - idle_cpu) / wrapped[1]:.1%}",
        wrapped[3],
    ]


def main() -> None:
    # The cost to a step depends on whether the kernel wakes the runner on the trainer's core.
    cores = sorted(os.sched_getaffinity(0))
    placements = {
        "Left to the kernel": (cores, cores),
        "On separate cores": (cores[:1], cores[-1:]),
        "On one core": (cores[:1], cores[:1]),
    }
    measures = [
        "Seconds added at the start",
        "Added to a step, median",
        "Added to a step, middle half of the rounds",
        "The runner's share of a core",
        "The runner's MiB",
    ]
    columns = [_column(*placement) for placement in placements.values()]
    show(["Measure", *placements], [list(row) for row in zip(measures, *columns, strict=True)])


if __name__ == "__main__":
    main()
