"""The machine does not cost a finished fit."""

import errno
import os
import subprocess
import sys

import pytest

import jointmix as jm
from jointmix.cli import actions

FIT = ["fit", "--data", str(jm.datasets.path("sleepstudy")), "--formula", "Reaction ~ Days + (1 | Subject)"]


def test_a_failed_write_keeps_all_the_old_outputs(plain, tmp_path, monkeypatch):
    def fail_for_the_report(_):
        if len(list(tmp_path.iterdir())) == 2 * len(actions.OUTPUTS):
            raise OSError(errno.ENOSPC, "No space left on device")

    for name in actions.OUTPUTS:
        (tmp_path / name).write_text("old")
    monkeypatch.setattr(os, "fsync", fail_for_the_report)
    with pytest.raises(OSError, match=r"report\.html: No space left"):
        actions.write_outputs(plain, tmp_path, False)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"] * len(actions.OUTPUTS)


@pytest.mark.skipif(os.name != "posix", reason="uses a pipe")
def test_a_pipe_needs_no_force(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    actions.check_free([tmp_path / "pipe"], force=False)
    assert (tmp_path / "pipe").is_fifo()


def test_a_bad_backend_no_folder_for_matplotlib_and_a_closed_stdout(tmp_path):
    (tmp_path / "file").touch()
    environment = os.environ | {"MPLBACKEND": "nonsense", "MPLCONFIGDIR": str(tmp_path / "file/config")}
    script = (
        "import tempfile; tempfile._candidate_tempdir_list = list\n"
        "from jointmix.cli.app import main; raise SystemExit(main())"
    )
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-u", "-c", script, *FIT, "--out", tmp_path / "out"]
    done = subprocess.run(command, env=environment, stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    assert done.returncode == 0, done.stderr
    assert {path.name for path in (tmp_path / "out").iterdir()} == set(actions.OUTPUTS)
