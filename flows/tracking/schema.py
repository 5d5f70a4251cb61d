"""Brings the home's MLflow database up to the schema of the installed MLflow."""

import logging
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import mlflow

from rlcore.errors import InputError

logger = logging.getLogger(__name__)


def is_current(database: Path) -> bool:
    """Check the schema before MLflow connects, as MLflow would migrate it in place if a table is missing."""
    from mlflow.store.db.utils import _get_latest_schema_revision

    try:
        with closing(sqlite3.connect(database, timeout=60)) as connection:
            revisions = connection.execute("select version_num from alembic_version").fetchall()
    except sqlite3.Error:  # It is empty or damaged, and MLflow will create or refuse it.
        return True
    return revisions == [(_get_latest_schema_revision(),)]


def upgrade(database: Path) -> None:
    """Migrate a copy and write it back, as MLflow's migrations are not atomic. The caller holds the store's lock."""
    backup = database.with_name(f"{database.name}.before-{mlflow.__version__}")
    with tempfile.TemporaryDirectory(dir=database.parent) as scratch:
        draft = Path(scratch) / database.name
        _copy(database, draft)
        command = [sys.executable, "-P", "-m", "mlflow", "db", "upgrade", f"sqlite:///{draft}"]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            reason = "".join(done.stderr.strip().splitlines()[-1:])
            raise InputError(
                f"MLflow {mlflow.__version__} cannot use {database}, which is unchanged. "
                f"If a newer MLflow wrote it, install that one. {reason}"
            )
        _copy(database, backup)
        _copy(draft, database)
    logger.warning("%s was upgraded for MLflow %s. It is kept as it was in %s.", database, mlflow.__version__, backup)


def _copy(source: Path, target: Path) -> None:
    """In one transaction, and into the same file, which others may have open."""
    with closing(sqlite3.connect(source)) as reader, closing(sqlite3.connect(target)) as writer:
        reader.backup(writer)
