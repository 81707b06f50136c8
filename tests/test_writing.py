"""Files are written all together or not at all."""

import errno
import os
import signal
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from jointmix.writing import write_atomically, write_together

pytestmark = pytest.mark.skipif(os.name != "posix", reason="uses links, pipes and signals")
OLD, NEW = {"a": "old", "c": "old"}, dict.fromkeys("abc", "new")


@pytest.fixture
def folder(tmp_path):
    for name, text in OLD.items():
        (tmp_path / name).write_text(text)
    return tmp_path


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


@pytest.mark.parametrize(
    ("step", "failing", "named"),
    [("fsync", call, name) for call, name in enumerate("abc")]
    + [("replace", call, name) for call, name in enumerate("aabc")],
)
def test_a_failure_at_any_step_changes_nothing_and_names_the_file(folder, monkeypatch, step, failing, named):
    real, calls = getattr(os, step), []

    def fail_once(*arguments):
        calls.append(arguments)
        if len(calls) == failing + 1:
            raise OSError(errno.ENOSPC, "No space left on device")
        return real(*arguments)

    monkeypatch.setattr(os, step, fail_once)
    texts = {folder / name: text for name, text in NEW.items()}
    with pytest.raises(OSError, match=f"Cannot write {folder / named}: No space left"):
        write_together(texts)
    assert contents(folder) == OLD
    write_together(texts)
    assert contents(folder) == NEW


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
@pytest.mark.parametrize(("step", "left"), [("fsync", OLD), ("replace", NEW)])
def test_a_signal_ends_the_process_and_leaves_no_draft(folder, name, step, left):
    script = f"""
import os, pathlib, signal
from jointmix.writing import write_together
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)
real = os.{step}
os.{step} = lambda *arguments: (real(*arguments), signal.raise_signal(signal.{name}))
write_together({{pathlib.Path({str(folder)!r}, name): "new" for name in "abc"}})
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == -getattr(
        signal, name
    )
    assert contents(folder) == left


def test_any_thread_can_write_and_handlers_are_put_back(folder):
    before = signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)
    write_atomically(folder / "a", "new")
    with ThreadPoolExecutor(2) as executor:
        list(executor.map(write_atomically, [folder / "b", folder / "c"], ["new", "new"]))
    assert contents(folder) == NEW
    assert (signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)) == before


def test_a_pipe_is_written_to(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with open(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_atomically(tmp_path / "pipe", "≥65")
        assert reader.read().decode() == "≥65"
    assert (tmp_path / "pipe").is_fifo()


def test_an_open_file_is_continued(tmp_path):
    with (tmp_path / "log").open("wb", buffering=0) as log:
        (tmp_path / "stdout").symlink_to(f"/dev/fd/{log.fileno()}")
        log.write(b"1")
        write_atomically(tmp_path / "stdout", "2")
        log.write(b"3")
    assert (tmp_path / "log").read_text() == "123"


def test_links_owners_and_modes_stay(folder):
    (folder / "link").symlink_to("a")
    (folder / "dangling").symlink_to("b")
    (folder / "a").chmod(0o660)
    if os.geteuid() == 0:
        os.chown(folder / "a", 1234, 5678)
    before = (folder / "a").stat()
    write_together({folder / "link": "new", folder / "dangling": "new"})
    after = (folder / "a").stat()
    assert (after.st_mode, after.st_uid, after.st_gid) == (before.st_mode, before.st_uid, before.st_gid)
    assert contents(folder) == {"a": "new", "b": "new", "c": "old", "link": "new", "dangling": "new"}
    assert (folder / "b").stat().st_mode == (folder / "c").stat().st_mode


def test_a_read_only_file_is_kept(folder, monkeypatch):
    # Root may write anything, so the answer is that which an owner would get.
    monkeypatch.setattr(os, "access", lambda path, _: bool(os.stat(path).st_mode & stat.S_IWUSR))
    (folder / "c").chmod(0o444)
    with pytest.raises(PermissionError, match="c: it is read-only"):
        write_together({folder / name: text for name, text in NEW.items()})
    assert contents(folder) == OLD


@pytest.mark.parametrize("name", [".", "absent/x", "a/x", "loop", "x" * 300], ids=lambda name: name[:8])
def test_an_impossible_path_is_named(folder, name):
    (folder / "loop").symlink_to("loop")
    with pytest.raises(OSError, match=f"Cannot write {folder / name}: "):
        write_atomically(folder / name, "new")


def test_the_longest_name_can_be_written(tmp_path):
    write_atomically(tmp_path / ("x" * 255), "new")
    assert contents(tmp_path) == {"x" * 255: "new"}
