"""Decides when what the trainer has written is a complete checkpoint."""

from __future__ import annotations

import os
import queue
import threading
import time
from collections import Counter
from typing import Callable

from . import layouts
from .console import console
from .errors import RunnerError, explain
from .layouts import Entry, Files
from .listener import Declaration
from .metrics import Metrics
from .processes import HAS_PROC
from .snapshots import Hold, Snapshot, is_being_written, lost_files_last
from .storage import is_inside

_SCAN_INTERVAL = 0.1
_LONGEST_PAUSE = 60.0
# How soon after a save its declaration is expected.
_NEXT_LINE = 0.25
# Where open files cannot be seen, only a long rest shows that a save is over.
_REST = 0.1 if HAS_PROC else 5.0
_MODEL_FOLDER_MARKS = ("config.json", "adapter_config.json")


class Watcher:
    def __init__(
        self, root: str, staging: str, metrics: Metrics, deliver: Callable[[Snapshot], None], declares: bool
    ) -> None:
        """`declares` says that the trainer announces its checkpoints, so that nothing is guessed."""
        self.root = root
        self.declarations: Counter[str] = Counter()
        # Names that the trainer has written in this run, complete or not.
        self.written: set[str] = set()
        self._staging = staging
        self._metrics = metrics
        self._deliver = deliver
        self._declares = declares
        # What was here before the trainer started was restored, or is not this run's.
        self._initial = layouts.files_at(root, "")
        self._old_names = {entry.name for entry in layouts.scan(root)}
        self._taken: Files = dict(self._initial)
        self._newest_taken_at = 0.0
        self._last_declared: Entry | None = None
        self._missed: str | None = None
        self._seen: dict[str, tuple[Files, float]] = {}
        self._ready: dict[str, Snapshot] = {}
        self._holds: queue.SimpleQueue[Hold | None] = queue.SimpleQueue()
        self._last_hold: Hold | None = None
        self._heard_all = threading.Event()
        self._trainer_runs: Callable[[], bool] = lambda: False
        self._thread = threading.Thread(target=self._run, daemon=True)

    def start(self, trainer_runs: Callable[[], bool]) -> None:
        self._trainer_runs = trainer_runs
        self._thread.start()

    def declare(self, declaration: Declaration) -> None:
        """Take hold of a checkpoint at once. With no name, it is the one written last."""
        entry = self._find(declaration.name)
        if entry is None:
            return
        self._declares = True
        shared_name = layouts.without_node_number(entry.name)
        self.declarations[shared_name] += 1
        hold, progress = self._last_hold, declaration.progress
        if not entry.files:
            console.say(f"The trainer declared the checkpoint {entry.name!r}, but {self.root} lacks it.")
        elif not entry.position and (
            declaration.outdated or declaration.heard_at < entry.modified_at < time.time()
        ):
            self.written.add(shared_name)  # Overwritten since. The line of that save follows.
        elif hold and entry == hold.entry:
            # The line before reached us late, when the files were already those of this save.
            if progress.step != hold.progress.step and time.monotonic() < hold.held_at + _NEXT_LINE:
                hold.progress, hold.occurrence = progress, self.declarations[shared_name]
        elif not self._is_among(entry, self._initial):
            self._last_declared = entry
            self.written.add(shared_name)
            self._last_hold = Hold(entry, progress)
            self._last_hold.occurrence = self.declarations[shared_name]
            self._holds.put(self._last_hold)

    def stop(self) -> None:
        self._heard_all.set()
        self._holds.put(None)
        self._thread.join()

    def take_the_superseded(self) -> None:
        """After a stop or a crash, deliver what has become complete since the last look."""
        if not self._declares:
            entries = self.fresh_entries()
            for entry in entries:
                files, since = self._seen.get(entry.name, ({}, 0.0))
                if since < float("inf") and not entry.files.items() < files.items():
                    self._seen[entry.name] = entry.files, float("-inf")
            self._scan(entries)

    def fresh_entries(self) -> list[Entry]:
        """Return the entries that the trainer has changed in this run."""
        return [
            entry
            for entry in layouts.scan(self.root)
            if not self._is_among(entry, self._initial) or not (entry.files or entry.name in self._old_names)
        ]

    def unfinished_writes(self) -> list[str]:
        return [entry.name for entry in self._remaining() if is_being_written(entry)]

    def take_the_rest(self) -> None:
        """After a clean exit all is complete. Deliver it oldest first, so that the final state is last."""
        remaining = self._remaining()
        for entry in remaining:
            is_last = entry is remaining[-1]
            progress = self._metrics.latest if is_last else self._metrics.as_of(entry.modified_at)
            snapshot = Snapshot(entry, progress)
            if not entry.is_folder and any(mark in entry.files for mark in _MODEL_FOLDER_MARKS):
                # Hugging Face's final model is loose files, and loads only as a folder.
                has_weights = any(path.endswith((".safetensors", "_model.bin")) for path in entry.files)
                snapshot.wrap_in = "model" if has_weights else ""
            self._take(snapshot, by_step=not is_last)

    def _remaining(self) -> list[Entry]:
        entries = [entry for entry in self.fresh_entries() if entry.files]
        if self._last_declared or any(entry.looks_like_model or entry.position for entry in entries):
            has_model_series = any(entry.position and entry.looks_like_model for entry in entries)
            entries = [entry for entry in entries if self._belongs_with_checkpoints(entry, has_model_series)]
        if self._missed and all(entry.name != self._missed for entry in entries):
            entries.append(layouts.named(self.root, self._missed))
        series_ends: dict[str, float] = {}
        for entry in entries:
            series_ends[entry.series] = max(entry.modified_at, series_ends.get(entry.series, 0))
        entries.sort(
            key=lambda entry: (
                "best" not in entry.name,
                series_ends[entry.series],
                not entry.position,
                entry.position,
            )
        )
        remaining = [entry for entry in entries if not self._is_among(entry, self._taken)]
        # A final state that was stored early must be stored again, behind those that were not.
        if remaining and not self._last_declared and remaining[-1] is not entries[-1]:
            remaining.append(entries[-1])
        return remaining

    def _belongs_with_checkpoints(self, entry: Entry, has_model_series: bool) -> bool:
        declared = self._last_declared
        if declared is None:
            return entry.looks_like_model or (bool(entry.position) and not has_model_series)
        if entry.modified_at < self._newest_taken_at:
            return False
        if entry.series == declared.series:
            return entry.position >= declared.position
        is_older_file = not entry.is_folder and entry.modified_at <= declared.modified_at
        holds_declared = not declared.files.keys().isdisjoint(entry.files)
        return entry.looks_like_model and not ("best" in entry.name or is_older_file or holds_declared)

    def _find(self, name: str | None) -> Entry | None:
        if name is None:
            entries = [entry for entry in self.fresh_entries() if entry.files]
            return max(entries, key=lambda entry: (entry.modified_at, entry.position), default=None)
        # Trainers log a name within the folder, an absolute path, or one from their working directory.
        paths = [os.path.realpath(os.path.join(self.root, name)), os.path.realpath(name)]
        relatives = [os.path.relpath(path, self.root) for path in paths]
        entries = [layouts.named(self.root, relative) for relative in relatives if is_inside(relative)]
        if not entries:
            console.say(f"Ignored the checkpoint {name!r}: it must be a file or folder inside {self.root}.")
        return max(entries, key=lambda entry: bool(entry.files), default=None)

    def _run(self) -> None:
        pause = _SCAN_INTERVAL
        while True:
            try:
                try:
                    declared = self._holds.get(timeout=pause)
                except queue.Empty:
                    pause = self._look()
                    continue
                if declared is None:
                    return
                self._take_declared(declared)
            except (OSError, RunnerError) as error:
                console.say(f"Could not read the checkpoint folder: {explain(error)}")
                pause = 5.0

    def _look(self) -> float:
        """Look for undeclared checkpoints, and return how long to pause."""
        if self._declares:
            self._forget(list(self._ready))
            return _LONGEST_PAUSE
        started = time.thread_time()
        entries = self.fresh_entries()
        cost = time.thread_time() - started
        self._scan(entries)
        # A crowded folder is looked at less often, to leave the cores to the trainer.
        return min(_LONGEST_PAUSE, max(_SCAN_INTERVAL, 200 * cost))

    def _take_declared(self, hold: Hold) -> None:
        snapshot = hold.copy(self._staging)
        self._missed = None if snapshot else hold.entry.name
        if snapshot:
            if not hold.entry.position:
                self._heard_all.wait(hold.held_at + _NEXT_LINE - time.monotonic())
            snapshot.declared, snapshot.progress, snapshot.occurrence = True, hold.progress, hold.occurrence
            self._take(snapshot, by_step=False)
        else:
            console.say(
                f"Skipped the checkpoint {hold.entry.name!r}: it was empty, open or changed while being "
                "copied. Declare it after closing its files, and give each checkpoint a new name."
            )

    def _scan(self, entries: list[Entry]) -> None:
        self.written.update(layouts.without_node_number(entry.name) for entry in entries if entry.files)
        for name, snapshot in sorted(self._ready.items(), key=lambda item: item[1].entry.position):
            current = next((entry for entry in entries if entry.name == name), None)
            if current is None and _may_outlive_removal(snapshot.entry):
                current = snapshot.entry
            if current == snapshot.entry and _is_superseded(snapshot.entry, entries):
                self._take(self._ready.pop(name))
            elif current != snapshot.entry:
                self._forget([name])
        has_series = any(entry.position for entry in entries)
        for entry in sorted(entries, key=lambda entry: (not entry.position, entry.position)):
            # Beside a series, a loose file is usually the best weights, which cannot be resumed from.
            is_overwritten = not (entry.position or entry.is_folder) and (
                not has_series or "last" in entry.name
            )
            if entry.position or is_overwritten:
                self._copy_if_at_rest(entry, entries)

    def _copy_if_at_rest(self, entry: Entry, entries: list[Entry]) -> None:
        if entry.name in self._ready or self._is_among(entry, self._taken):
            return
        files, since = self._seen.get(entry.name, ({}, 0.0))
        if files != entry.files:
            # A folder that only loses files is on its way out.
            shrinks = entry.files.items() < files.items() and _is_superseded(entry, entries)
            self._seen[entry.name] = entry.files, float("inf") if shrinks else time.monotonic()
            return
        if time.monotonic() - since < _REST or not entry.size:
            return
        superseded = _is_superseded(entry, entries)
        # The trainer's death may be what closed a file, or what ended the removal of a folder.
        is_whole = superseded and (entry.is_file or (entry.is_folder and not lost_files_last(entry)))
        if not (is_whole or self._trainer_runs()):
            return
        snapshot = Hold(entry, self._metrics.as_of(entry.modified_at)).copy(self._staging)
        if snapshot is None:
            return
        if not (is_whole or self._trainer_runs()):
            snapshot.discard()
        elif entry.position and not superseded:
            # Copied ahead, since the trainer may delete it as soon as the next one exists.
            self._ready[entry.name] = snapshot
        else:
            self._take(snapshot)

    def _take(self, snapshot: Snapshot, by_step: bool = True) -> None:
        entry = snapshot.entry
        if by_step and entry.step is not None:
            snapshot.progress = self._metrics.at_step(entry.step) or snapshot.progress._replace(
                step=entry.step
            )
        elif snapshot.progress.step is None:
            snapshot.progress = snapshot.progress._replace(step=entry.step)
        if entry.position and not snapshot.declared:
            snapshot.occurrence = 1
        self._taken.update(entry.files)
        self._seen.pop(entry.name, None)
        self._newest_taken_at = max(self._newest_taken_at, entry.modified_at)
        self._deliver(snapshot)

    def _forget(self, names: list[str]) -> None:
        for name in names:
            self._ready.pop(name).discard()

    @staticmethod
    def _is_among(entry: Entry, known: Files) -> bool:
        return all(known.get(path) == stamp for path, stamp in entry.essential_files.items())


def _is_superseded(entry: Entry, others: list[Entry]) -> bool:
    series, position, modified_at = entry.series, entry.position, entry.modified_at
    return any(
        other.series == series
        and other.position > position
        and (not other.files or other.modified_at >= modified_at)
        for other in reversed(others)
    )


def _may_outlive_removal(entry: Entry) -> bool:
    """Tell whether our copy is whole even if we missed the original's last moments."""
    return entry.is_file or f"{entry.name}/trainer_state.json" in entry.files
