"""Ends a job with its task, and at no other time."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from ..core.errors import SupersededError
from ..core.fate import Fate
from ..core.start import CLEARED, TASK_ENDED
from ..core.watcher import Watcher, is_open
from .tasks import fate_of


def stop_with_task(
    run: Watcher[Any], try_id: str, *, is_last_try: bool = False, on_worker: bool = False
) -> bool:
    """Stop the run if the try that watches it is over for good. Return whether it was stopped.

    Being cancelled proves nothing: a triggerer that lost its triggers cancels them, and a worker
    that missed heartbeats gets SIGTERM. So Airflow is asked first.
    """
    with suppress(SupersededError):
        run.reload()
        watcher = run.record.watcher
        if watcher is None or watcher.id != try_id or not is_open(run.record):
            return False
        fate = Fate.ENDED if is_last_try else fate_of(watcher.task)
        if fate is Fate.RESET:
            fate = Fate.WANTED if on_worker else Fate.CLEARED
        # A cleared sensor goes back to watching the same job.
        if fate is Fate.WANTED or (fate is Fate.CLEARED and watcher != run.record.owner):
            return False
        run.request_stop(CLEARED if fate is Fate.CLEARED else TASK_ENDED, if_watched_by=try_id)
        return True
    return False
