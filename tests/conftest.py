import gc
import os

import pytest

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # there is a worker for each core already
gc.set_threshold(100_000)  # each full collection walks every library that the tests import


@pytest.fixture
def write(tmp_path):
    """Writes text or bytes to a file, and gives its path."""

    def write(content, name="data.csv"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write
