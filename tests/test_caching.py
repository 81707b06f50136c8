"""A compile cache that is missing or damaged costs time and nothing else."""

import errno
import subprocess
import sys

import numba
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numba.core.caching import IndexDataCacheFile

from jointmix.caching import compiled


def doubled(x):
    return 2 * x


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(numba.config, "CACHE_DIR", str(path))
        yield path


def came_from_the_cache():
    function = compiled(doubled)
    assert function(21) == 42
    return bool(function.stats.cache_hits)


@given(st.sampled_from(["nbi", "nbc"]), st.booleans(), st.floats(0, 1, exclude_max=True))
def test_a_damaged_file_is_compiled_again_and_mended(folder, suffix, truncate, share):
    came_from_the_cache()
    (path,) = folder.rglob(f"*.{suffix}")
    content = path.read_bytes()
    place = int(share * len(content))
    rest = b"" if truncate else bytes([content[place] ^ 1]) + content[place + 1 :]
    path.write_bytes(content[:place] + rest)
    assert not came_from_the_cache()
    assert came_from_the_cache()


def test_a_full_disk_loses_no_result_and_mixes_up_no_code(folder, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    came_from_the_cache()
    next(folder.rglob("*.nbi")).unlink()
    monkeypatch.setattr(IndexDataCacheFile, "_save_data", full)
    # The new index now points to the old code, which is for whole numbers.
    assert [compiled(doubled)(0.25) for _ in range(2)] == [0.5, 0.5]


def test_the_package_works_with_no_folder_to_write_in():
    script = """
import tempfile
def refuse(*_, **__): raise PermissionError
tempfile.TemporaryFile = refuse

import numpy, jointmix.api.glmm, jointmix.api.joint
from jointmix.formula.splines import _pieces
from jointmix.likelihood.families import find_family
from jointmix.likelihood.kernels.families import address_of
assert address_of(find_family("poisson").density.kernel)
print(_pieces((), 0.0, 1.0, 1, False).at(numpy.array([0.25])).max())
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "0.75\n", done.stderr
