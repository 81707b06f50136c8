"""python -m benchmarks.sweep [SIZE ...] [WORD ...] [--python]: each feature on awkward data.

`--python` skips the command line. Linux only.
"""

import json
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import matplotlib

import jointmix as jm
from benchmarks.costs import growth, measured, shown
from benchmarks.sweep_models import FITS
from benchmarks.sweep_uses import COMMANDS, USES

_WARMING_SIZE = 200


def as_toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)} = {as_toml(one)}" for key, one in value.items()) + "}"
    return json.dumps(value)


def written(table, name, folder):
    if isinstance(table, dict):
        return {marker: written(one, marker, folder) for marker, one in table.items()}
    table.to_csv(folder / f"{name}.csv", index=False)
    return f"{name}.csv"


def write_model_file(model, data, folder):
    files = {name: written(table, name, folder) for name, table in model.tables(data).items()}
    keys = model.arguments | files | {"threads": 1}
    (folder / "model.toml").write_text("\n".join(f"{key} = {as_toml(value)}" for key, value in keys.items()))


def command_seconds(command, folder):
    began = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-m", "jointmix", *command.split()], cwd=folder, capture_output=True, text=True
    )
    if done.returncode:
        raise RuntimeError(f"jointmix {command}: {done.stderr}")
    return time.perf_counter() - began


def one_size(name, n, folder, with_commands):
    """Yields each row's label, its cost from Python, and its seconds from the command line or None."""
    make, model = FITS[name]
    data, commands = make(n), COMMANDS.get(name, {})
    # A user's family is Python code, which a model file cannot hold.
    stated = not isinstance(model.arguments.get("family"), jm.Family)
    if stated and (with_commands or commands):
        write_model_file(model, data, folder)
    fit, cost = measured(model, data)
    yield name, cost, command_seconds("fit model.toml", folder) if stated and with_commands else None
    if commands and with_commands:
        fit.save(folder / "fit.json", include_subjects=True)
    for use, call in USES.get(name, {}).items():
        cost = measured(call, fit, data, folder)[1]
        yield (
            f"… {use}",
            cost,
            command_seconds(commands[use], folder) if with_commands and use in commands else None,
        )


def main(sizes, words, with_commands):
    matplotlib.use("agg")
    warnings.simplefilter("ignore")
    listed = [f"{n:,}" for n in sizes]
    print(f"| Seconds | {' | '.join(listed)} | MB | Growth: time, memory | Command line |")
    print("|---" * (len(sizes) + 4) + "|")
    for name in FITS:
        if words and not any(word in name for word in words):
            continue
        by_size = []
        for n in (_WARMING_SIZE, *sizes):
            with tempfile.TemporaryDirectory() as folder:
                by_size.append(list(one_size(name, n, Path(folder), with_commands and n != _WARMING_SIZE)))
        for row in zip(*by_size[1:], strict=True):
            labels, costs, commands = zip(*row, strict=True)
            cells = [
                labels[0],
                *(shown(cost.seconds) for cost in costs),
                shown(costs[-1].megabytes),
                growth(*costs[-2:]) if len(costs) > 1 else "",
                ", ".join(shown(seconds) for seconds in commands if seconds),
            ]
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    sizes = [int(word) for word in sys.argv[1:] if word.isdigit()]
    words = [word for word in sys.argv[1:] if not word.isdigit() and word != "--python"]
    main(sizes or [300, 10_000, 100_000], words, "--python" not in sys.argv)
