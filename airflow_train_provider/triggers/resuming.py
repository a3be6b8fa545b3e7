"""The base of the triggers that wake a deferred task."""

from __future__ import annotations

import asyncio
import time
from abc import abstractmethod
from collections.abc import AsyncIterator
from typing import Any

from airflow.triggers.base import BaseTrigger, TriggerEvent

from ..hooks.compat import conf

_SECONDS_TO_REPORT_AN_EXIT = 5


class ResumingTrigger(BaseTrigger):
    """Fires once, and not before the worker that deferred has had time to go.

    Airflow can take a heartbeat interval to notice that worker's exit. If the task is queued again by
    then, the scheduler takes the exit for the resumed task's, and fails the try.
    """

    _has_fired = False

    async def run(self) -> AsyncIterator[TriggerEvent]:
        began = time.monotonic()
        event = await self._wait()
        if self.trigger_id is not None:  # `dag.test()` sets none, and has no scheduler.
            heartbeat = float(conf.get("workers", "min_heartbeat_interval", fallback=5) or 0)
            await asyncio.sleep(began + heartbeat + _SECONDS_TO_REPORT_AN_EXIT - time.monotonic())
        self._has_fired = True
        yield TriggerEvent(event)

    @abstractmethod
    async def _wait(self) -> dict[str, Any]:
        """Return the event."""
