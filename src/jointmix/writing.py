"""Write a set of files whole, or leave them all as they were."""

import errno
import os
import secrets
import stat
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from jointmix.interrupts import cleaning_up_first, uninterrupted

_NEW_FILE_MODE = 0o666


class _Draft(NamedTuple):
    #: As the user gave it.
    name: Path
    #: The file to replace, at the end of any links.
    target: Path
    path: Path


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    """The system's own error would name a draft, or nothing."""
    try:
        yield
    except OSError as error:
        named = type(error)(f"Cannot write {path}: {error.strerror or error}.")
        named.errno = error.errno
        raise named from error


def _descriptor(path: Path) -> int | None:
    """The open file that a name such as /dev/stdout stands for."""
    if path.parent.resolve() == Path("/dev/fd").resolve():
        return int(path.name)
    return _descriptor(path.parent / path.readlink()) if path.is_symlink() else None


def is_stream(path: Path) -> bool:
    """Whether it is a pipe, a device or an open file, which is written to and never replaced."""
    return path.exists() and not path.is_dir() and (not path.is_file() or _descriptor(path) is not None)


def check_writable(path: Path) -> None:
    with _naming(path):
        with suppress(FileNotFoundError):
            # This raises for a loop of links, a name that is too long or a file in place of a folder.
            path.stat()
        if is_stream(path):
            return
        folder = path.resolve().parent
        if path.is_dir():
            raise IsADirectoryError(errno.EISDIR, "it is a folder")
        if not folder.is_dir():
            raise FileNotFoundError(errno.ENOENT, f"the folder {folder} does not exist")
        if not os.access(folder, os.W_OK):
            raise PermissionError(errno.EACCES, f"the folder {folder} is read-only")
        if path.exists() and not os.access(path, os.W_OK):
            raise PermissionError(errno.EACCES, "it is read-only")


def _beside(target: Path) -> Path:
    return target.with_name(f".jointmix-{secrets.token_hex(8)}")


def _copy_access(old: os.stat_result, path: Path) -> None:
    # Only root can give a file away, and some file systems have neither owners nor modes.
    if hasattr(os, "chown"):
        with suppress(OSError):
            os.chown(path, -1, old.st_gid)
            os.chown(path, old.st_uid, -1)
    with suppress(OSError):
        path.chmod(stat.S_IMODE(old.st_mode))


def _write_draft(draft: _Draft, content: bytes) -> None:
    old = draft.target.stat() if draft.target.exists() else None
    # A file that its owner had made private stays so, from the first byte.
    opener = partial(os.open, mode=stat.S_IMODE(old.st_mode) if old else _NEW_FILE_MODE)
    with open(draft.path, "xb", opener=opener) as file:
        if old:
            _copy_access(old, draft.path)
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def _write_stream(path: Path, content: bytes) -> None:
    # Opening a redirected /dev/stdout again would empty the file behind it.
    descriptor = _descriptor(path)
    with open(path if descriptor is None else descriptor, "wb", closefd=descriptor is None) as stream:
        stream.write(content)


def _put_in_place(drafts: Sequence[_Draft]) -> None:
    """A rename can fail too, as when a spreadsheet has the file open. The earlier ones are then undone."""
    replaced = []
    with ExitStack() as undo:
        for draft in drafts:
            with _naming(draft.name):
                if draft is not drafts[-1] and draft.target.exists():
                    old = draft.target.replace(_beside(draft.target))
                    replaced.append(old)
                    undo.callback(old.replace, draft.target)
                    draft.path.replace(draft.target)
                else:
                    draft.path.replace(draft.target)
                    undo.callback(draft.target.unlink)
        undo.pop_all()
    for old in replaced:
        old.unlink()


def write_together(texts: Mapping[Path, str | bytes]) -> None:
    """No file changes until all have been drafted. Links are followed and stay links."""
    for path in texts:
        check_writable(path)
    contents = {path: text.encode() if isinstance(text, str) else text for path, text in texts.items()}
    streams = [path for path in texts if is_stream(path)]
    drafts = [_Draft(path, path.resolve(), _beside(path.resolve())) for path in texts if path not in streams]
    with cleaning_up_first():
        try:
            for draft in drafts:
                with _naming(draft.name):
                    _write_draft(draft, contents[draft.name])
            for path in streams:
                with _naming(path):
                    _write_stream(path, contents[path])
            with uninterrupted():
                _put_in_place(drafts)
        finally:
            with uninterrupted():
                for draft in drafts:
                    draft.path.unlink(missing_ok=True)


def write_atomically(path: str | os.PathLike[str], text: str | bytes) -> None:
    write_together({Path(path): text})
