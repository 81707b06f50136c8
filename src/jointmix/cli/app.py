"""The commands. The library is imported inside them, so that `--help` is quick."""

import os
import sys
import warnings
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from cyclopts import App, CycloptsError

from jointmix.cli import figures, validation
from jointmix.cli.means import contrasts, means, slopes
from jointmix.cli.options import (
    PRINTED,
    DataOptions,
    ModelOptions,
    Numbers,
    OutputOptions,
    Switch,
    gather,
    numbers,
)
from jointmix.errors import DataError, FitError, FormulaError

app = App(
    name="jointmix",
    help="""Mixed models, and joint models of markers and survival, by exact maximum likelihood.

To start:

    jointmix example
    jointmix fit pbc.toml --out results
""",
)


@app.command(sort_key=1)
def fit(
    model: Path | None = None,
    /,
    *,
    out: Path | None = None,
    json: Switch = False,
    force: Switch = False,
    include_subjects: Switch = False,
    tables: DataOptions | None = None,
    options: ModelOptions | None = None,
) -> None:
    """Fit a model and print its summary.

    Examples:

        jointmix fit pbc.toml --baseline weibull --out results
        jointmix fit --formula 'y ~ x + (1 | g)' --family binomial --data trial.xlsx

    Parameters
    ----------
    model
        A TOML file with the model's keys; its paths are relative to it. Flags override it.
    out
        A folder for model.json, estimates.csv, anova.csv and report.html.
    json
        Print the log-likelihood and the estimates as JSON.
    force
        Replace earlier results.
    include_subjects
        Keep the data in model.json, as a GLMM needs for subject-level predictions.
    """
    from jointmix.cli import actions

    keys = gather(model, tables, options)
    actions.check_free([out / name for name in actions.OUTPUTS] if out else [], force)
    if include_subjects and any(actions.stays_on_cluster(keys, name) for name in ("data", "event_data")):
        raise FormulaError("A folder stays on the cluster, so `--include-subjects` cannot save its rows.")
    with ExitStack() as stack:
        result = actions.fit_model(keys, stack)
        try:
            actions.print_fit(result, json)
        finally:
            # A closed pipe must not cost the fit.
            if out:
                actions.write_outputs(result, out, include_subjects)


@app.command(sort_key=2)
def predict(
    model: Path,
    /,
    *,
    landmark: str | None = None,
    times: Numbers = None,
    horizon: Numbers = None,
    kind: str | None = None,
    level: str | None = None,
    part: str | None = None,
    interval: str = "subject",
    output: OutputOptions = PRINTED,
    tables: DataOptions | None = None,
) -> None:
    """Predict from a saved fit, and print CSV.

    Examples:

        jointmix predict results/model.json --data patients.csv --landmark 5 --times 6 8 10
        jointmix predict results/model.json --data rows.csv --level marginal

    Parameters
    ----------
    model
        The model.json that `fit --out` wrote.
    landmark
        The time up to which visits are used, or a column; by default each subject's last visit.
    times
        Times on the model's clock.
    horizon
        Times counted from the landmark.
    kind
        For a model with events: survival (the default), risk, hazard, states, events or marker.
        For any model with latent classes, also classes: each subject's probabilities.
    level
        For a GLMM: subject (the default), zero or marginal.
    part
        For a GLMM or a marker: mean (the default), dispersion (the sd, theta or the like), zero (the
        chance of a zero from a hurdle or zero inflation) or conditional (the mean of the other values).
    interval
        What intervals allow for: subject (the parameters and the subject's own effects), parameters
        (those alone), observation (also the error of a new measurement) or none.
    """
    from jointmix.cli import actions

    actions.check_output(output)
    try:
        start: Any = None if landmark is None else float(landmark)
    except ValueError:
        start = landmark
    when = {"landmark": start, "times": numbers("times", times), "horizon": numbers("horizon", horizon)}
    saved = actions.load_saved(model)
    new = actions.read_tables(gather(None, tables))
    table = actions.predict(saved, new, when, kind=kind, level=level, part=part, interval=interval)
    actions.print_table(table, output)


for command in validation.COMMANDS:
    app.command(command, sort_key=3)


@app.command(sort_key=4)
def check(
    model: Path | None = None,
    /,
    *,
    json: Switch = False,
    tables: DataOptions | None = None,
    options: ModelOptions | None = None,
) -> None:
    """Fit a model, then check its integration and its assumptions.

    Example:

        jointmix check pbc.toml

    Parameters
    ----------
    model
        A TOML model file, or a fit that was saved with its subjects.
    json
        Print the tables as JSON.
    """
    from jointmix.cli import actions

    with ExitStack() as stack:
        actions.print_checks(actions.fitted(model, tables, options, stack), json)


@app.command(sort_key=5)
def report(
    model: Path | None = None,
    /,
    *,
    out: Path = Path("report.html"),
    show_ids: Switch = False,
    force: Switch = False,
    tables: DataOptions | None = None,
    options: ModelOptions | None = None,
) -> None:
    """Write a fit as one self-contained HTML page.

    Example:

        jointmix report pbc.toml --out pbc.html

    Parameters
    ----------
    model
        A TOML model file, which is fitted first, or a saved fit.
    out
        The file to write.
    show_ids
        Name subjects in the page.
    force
        Replace that file.
    """
    from jointmix.cli import actions

    actions.check_free([out], force)
    with ExitStack() as stack:
        actions.write_report(actions.fitted(model, tables, options, stack), out, show_ids)


app.command(means, sort_key=6)
app.command(contrasts, sort_key=7)
app.command(slopes, sort_key=8)
for place, figure in enumerate(figures.COMMANDS, 9):
    app.command(figure, sort_key=place)


@app.command(sort_key=20)
def example(name: str = "pbc", /, *, out: Path = Path(), force: Switch = False) -> None:
    """Write a starter model file with its data.

    Example:

        jointmix example toenail --out trial

    Parameters
    ----------
    name
        pbc for a joint model, or toenail for a GLMM. Or one of the manual's worked analyses: dropout,
        cohort, admissions, cluster or classes.
    out
        The folder to write in.
    force
        Replace files of the same name.
    """
    from jointmix.cli import actions

    actions.write_example(name, out, force)


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"Warning: {message}", file=sys.stderr)


def main() -> int:
    """Exits with 2 for a mistake in the input, and with 1 for a fit that failed."""
    warnings.showwarning = _show_warning
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(exit_on_error=False, result_action="return_value")
        sys.stdout.flush()
    except CycloptsError:
        return 2
    except BrokenPipeError:
        # The reader has gone, as `head` does; Python must not complain when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (FormulaError, DataError, OSError, FitError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 1 if isinstance(error, FitError) else 2
    except KeyboardInterrupt:
        return 130
    return 0
