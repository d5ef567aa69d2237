import errno
import os
import sys

import pytest

from robreg.errors import is_closed_pipe


@pytest.mark.parametrize("platform", ["win32", "linux"])
def test_an_invalid_argument_is_a_closed_pipe_only_for_a_pipe_on_windows(platform, monkeypatch, tmp_path):
    invalid = OSError(errno.EINVAL, "Invalid argument")
    reader, writer = os.pipe()
    with open(reader), open(writer, "w") as pipe, open(tmp_path / "out", "w") as file, monkeypatch.context() as patch:
        patch.setattr(sys, "platform", platform)
        patch.setattr(sys, "stdout", pipe)
        assert is_closed_pipe(BrokenPipeError())
        assert is_closed_pipe(invalid) == (platform == "win32")
        assert not is_closed_pipe(OSError(errno.EINVAL, "Invalid argument", "a?.csv"))
        patch.setattr(sys, "stdout", file)
        assert not is_closed_pipe(invalid)
