"""python docs/redraw.py PAGE...: run a page's examples, and renew the figures that it shows."""

import re
import shutil
import sys
import tempfile
from contextlib import chdir
from pathlib import Path


def redraw(page: Path) -> None:
    text = page.read_text(encoding="utf-8")
    code = "\n".join(re.findall(r"^```python\n(.*?)^```", text, re.S | re.M))
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        exec(compile(code, page.name, "exec"), {})
        for figure in Path().glob("*.png"):
            if f"]({figure})" in text:
                shutil.copyfile(figure, page.with_name(figure.name))


if __name__ == "__main__":
    for name in sys.argv[1:]:
        redraw(Path(name).resolve())
