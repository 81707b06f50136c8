"""Figures need no backend, and leave Matplotlib as it was."""

import io
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import matplotlib
import pytest
from matplotlib import pyplot

import jointmix as jm
from tests.support import grouped


@pytest.fixture(scope="module")
def fit():
    data = grouped().query("g < 20")
    return jm.glmm("normal ~ t + (1 | `$g^$`)", data.assign(**{"$g^$": data.g.map("${}^$".format)}))


def png(figure):
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png")
    return buffer.getvalue()


@pytest.mark.parametrize("backend", ["nonsense", "module://absent", "svg"])
def test_an_inherited_backend_is_used_only_if_it_works(backend):
    script = """
import io, os
from jointmix.plots.figures import new_figure
figure = new_figure()
figure.savefig(io.BytesIO(), format="png")
print(os.environ["MPLBACKEND"], type(figure.canvas).__name__)
"""
    environment = os.environ | {"MPLBACKEND": backend}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    canvas = "FigureCanvasSVG" if backend == "svg" else "FigureCanvasAgg"
    assert done.stdout.split() == [backend, canvas], done.stderr


def test_threads_draw_what_one_would_and_never_touch_the_settings(fit, monkeypatch):
    def draw(_):
        return fit._page(show_ids=True), png(fit.plot_ranef())

    alone, changed, set_item = draw(0), [], matplotlib.RcParams.__setitem__

    def watch(settings, key, value):
        if settings is matplotlib.rcParams:
            changed.append(key)
        set_item(settings, key, value)

    monkeypatch.setattr(matplotlib.RcParams, "__setitem__", watch)
    with ThreadPoolExecutor(3) as executor:
        assert all(drawn == alone for drawn in executor.map(draw, range(3)))
    assert not changed


def test_pyplot_can_show_a_plot_but_never_sees_a_report(fit, tmp_path):
    figure = fit.plot_ranef()
    fit.report(tmp_path / "page.html")
    assert pyplot.get_fignums() == [figure.number]


def test_a_figure_with_log_axes_can_be_pickled(plain):
    figure = plain.plot_integration()
    assert png(pickle.loads(pickle.dumps(figure))) == png(figure)
