"""Takes a private, consistent copy of a checkpoint while the trainer goes on."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
import time
from typing import BinaryIO

from . import layouts
from .layouts import Entry
from .metrics import Progress
from .processes import files_being_written
from .storage import make_parent

# Longer than a tick of the file system's clock, so that any later write changes a stamp.
_CLOCK_TICK = 0.012
# Time for a removal or a rewrite of a folder, if one was under way, to show.
_FOLDER_QUIET = 0.05


class Snapshot:
    """A checkpoint ready for upload: a private copy, or the trainer's own files where that must do."""

    def __init__(self, entry: Entry, progress: Progress, copy: str | None = None) -> None:
        self.entry = entry
        self.progress = progress
        self.declared = False
        # Which save under this name it is, if that is known: nodes match their parts by it.
        self.occurrence: int | None = None
        # A folder to store the files in, if they have none of their own.
        self.wrap_in = ""
        self._copy = copy

    @property
    def name(self) -> str:
        return self.wrap_in or self.entry.name

    def path(self, name: str) -> str:
        return os.path.join(self._copy or self.entry.root, name)

    def is_intact(self) -> bool:
        return self._copy is not None or is_unchanged(self.entry)

    def discard(self) -> None:
        if self._copy:
            shutil.rmtree(self._copy, ignore_errors=True)


class Hold:
    """Keeps a checkpoint's files open, so that deleting or replacing them no longer loses it."""

    def __init__(self, entry: Entry, progress: Progress) -> None:
        self.entry = entry
        self.progress = progress
        self.occurrence: int | None = None
        self._files: dict[str, BinaryIO] = {}
        self._closer = contextlib.ExitStack()
        with contextlib.suppress(OSError):
            for name in entry.files:
                self._files[name] = self._closer.enter_context(open(os.path.join(entry.root, name), "rb"))  # noqa: SIM115
        self.held_at = time.monotonic()
        self._lost_files = lost_files_last(entry)
        self._was_closed = not is_being_written(entry)

    def copy(self, staging: str) -> Snapshot | None:
        """Return a snapshot, or None if the files may not be one whole checkpoint."""
        with self._closer:
            if not self._was_closed or len(self._files) != len(self.entry.files):
                return None
            if self.entry.is_file and not (self.entry.size or self.entry.position):
                return None  # The next save empties the file before it shows as open.
            quiet = _CLOCK_TICK if self.entry.is_file else _FOLDER_QUIET
            time.sleep(max(0, self.held_at + quiet - time.monotonic()))
            if not (self.entry.is_file or is_unchanged(self.entry)):
                return None
            snapshot = self._copy_files(staging)
            same_content = all(
                _settled_stamp(file) == self.entry.files[name] for name, file in self._files.items()
            )
            if same_content and (not self._lost_files or is_unchanged(self.entry)):
                return snapshot
            snapshot.discard()
            return None

    def _copy_files(self, staging: str) -> Snapshot:
        # The trainer needs the disk more than we do. Without a copy, the check follows the upload.
        if not has_room(self.entry, staging):
            return Snapshot(self.entry, self.progress)
        snapshot = Snapshot(self.entry, self.progress, tempfile.mkdtemp(dir=staging))
        try:
            for name, source in self._files.items():
                with open(make_parent(snapshot.path(name)), "wb") as target:
                    shutil.copyfileobj(source, target, 1 << 20)
        except OSError:
            snapshot.discard()
            return Snapshot(self.entry, self.progress)
        return snapshot


def _settled_stamp(file: BinaryIO) -> layouts.Stamp:
    """A large file is empty, with its old time, until truncating it ends. This seek waits for that."""
    with contextlib.suppress(OSError):
        file.seek(0, os.SEEK_DATA)
    return layouts.stamp_of(os.fstat(file.fileno()))


def has_room(entry: Entry, staging: str) -> bool:
    return 3 * entry.size < shutil.disk_usage(staging).free


def is_being_written(entry: Entry) -> bool:
    return not files_being_written().isdisjoint(stamp.inode for stamp in entry.files.values())


def is_unchanged(entry: Entry) -> bool:
    names = [entry.name] if entry.is_folder else entry.files
    found = {path: stamp for name in names for path, stamp in layouts.files_at(entry.root, name).items()}
    return found == entry.files


def lost_files_last(entry: Entry) -> bool:
    """Tell whether the last thing to happen to a folder was a removal: it may be half gone."""
    if not entry.is_folder:
        return False
    paths = [os.path.join(entry.root, name) for name in entry.files]
    folders = {os.path.join(entry.root, entry.name), *map(os.path.dirname, paths)}
    try:
        return max(map(os.path.getmtime, folders)) > max(map(os.path.getctime, paths), default=0)
    except OSError:
        return True
