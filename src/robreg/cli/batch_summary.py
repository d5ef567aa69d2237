"""What `predict --summary` leaves for a scheduler, however the batch ends."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from robreg.model.batch import Batch
from robreg.tables.writing import replacing

SCHEMA_VERSION = 1
NOTHING_READ: dict[str, Any] = {
    "rows": 0,
    "scored": 0,
    "unscored": 0,
    "causes": [],
    "cautions": [],
    "drift": [],
    "warnings": [],
}


class BatchSummary:
    batch: Batch | None = None  # until the model is loaded

    def write(self, path: Path, error: str | None) -> None:
        outcome = {"schema_version": SCHEMA_VERSION, "status": "failed" if error else "ok", "error": error}
        counts = self.batch.summary() if self.batch else NOTHING_READ
        with replacing(path) as file:
            file.write(json.dumps(outcome | counts, indent=2, allow_nan=False).encode() + b"\n")


@contextmanager
def summarising(path: Path | None) -> Iterator[BatchSummary]:
    summary = BatchSummary()
    error = None
    try:
        yield summary
    except BaseException as failure:
        error = str(failure) or type(failure).__name__
        raise
    finally:
        if path:
            summary.write(path, error)
