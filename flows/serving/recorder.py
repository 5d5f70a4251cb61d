"""Writes the served rows to Parquet files, from a thread of its own.

A Parquet file cannot be read until it is complete. So the latest file is written anew every two seconds, and takes the
place of its last copy at once. A kill leaves only whole files, and slow traffic does not make many small ones.
"""

import logging
import secrets
import tempfile
import threading
import time
from collections import deque
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from rlcore.errors import InputError
from rlcore.policy.storage import durable

_SECONDS = 2.0
_MOST_CELLS, _MOST_WRITES = 1_000_000, 1000
"""Of one file."""
_MOST_WAITING_CELLS = 20_000_000

logger = logging.getLogger(__name__)


def _cells(table: pa.Table) -> int:
    return int(table.num_rows * table.num_columns)


class Recorder:
    """Rows wait in memory while the disk is slow or full. If too many wait, new ones are dropped."""

    def __init__(self, folder: Path) -> None:
        """Raises InputError if the folder cannot be written to."""
        try:
            folder.mkdir(0o700, parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
        except OSError as error:
            raise InputError(f"--record: cannot write to {folder}: {error.strerror}") from None
        self.folder, self.written, self.dropped = folder, 0, 0
        self.complete_since = time.time()
        """No row that was answered after this has been dropped."""
        self._waiting: deque[pa.Table] = deque()
        self._cells_added = self._cells_written = 0
        self._file, self._content, self._writes = folder, pa.table({}), 0
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._keep_writing, name="recorder", daemon=True)
        self._thread.start()

    def add(self, table: pa.Table) -> None:
        if self._cells_added - self._cells_written > _MOST_WAITING_CELLS:
            self.drop(table.num_rows)
        else:
            self._cells_added += _cells(table)
            self._waiting.append(table)

    def drop(self, rows: int) -> None:
        self.dropped, self.complete_since = self.dropped + rows, time.time()

    def close(self) -> None:
        """Write what is left, unless the disk hangs."""
        self._closing.set()
        self._thread.join(5)

    def _keep_writing(self) -> None:
        is_last = has_failed = False
        while not is_last:
            is_last = self._closing.wait(_SECONDS)
            try:
                while self._waiting:
                    self._write()
                has_failed = False
            except OSError as error:
                if not has_failed:
                    logger.warning("Cannot record in %s: %s. Requests are still answered.", self.folder, error)
                has_failed = True

    def _write(self) -> None:
        """Add the first waiting tables to the latest file, or to a new one."""
        schema, content = self._waiting[0].schema, self._content
        is_full = _cells(content) > _MOST_CELLS or self._writes >= _MOST_WRITES
        if is_full or not (content.schema.equals(schema, check_metadata=True) and self._file.exists()):
            self._file = self.folder / f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{secrets.token_hex(4)}.parquet"
            self._content, self._writes = schema.empty_table(), 0
        new: list[pa.Table] = []
        cells = 0
        for table in self._waiting.copy():
            if not table.schema.equals(schema, check_metadata=True) or cells > _MOST_CELLS:
                break
            new.append(table)
            cells += _cells(table)
        content, draft = pa.concat_tables([self._content, *new]).combine_chunks(), self.folder / f".{self._file.name}"
        try:
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
            with durable(draft) as stream:
                pq.write_table(content, stream, use_dictionary=["episode", "version", "recorded_since"])
            draft.replace(self._file)
        finally:
            with suppress(OSError):
                draft.unlink()
        self._content, self._writes = content, self._writes + 1
        for table in new:
            self._waiting.popleft()
            self._cells_written += _cells(table)
            self.written += table.num_rows
