"""The README's and the manual's examples run, and print what the pages show."""

import contextlib
import doctest
import io
import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parents[1]
#: A Python block, and the output shown directly below it, if any.
EXAMPLE = re.compile(r"```python\n(.*?)```(?:\s*```text\n(.*?)```)?", re.DOTALL)
NUMBER = re.compile(r"-?\d+(?:\.\d*)?(?:e[-+]\d+)?")
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
    if EXAMPLE.search(page.read_text(encoding="utf-8"))
]


def wording(text):
    """Counts of steps and last digits differ between platforms, so numbers are left out."""
    return " ".join(NUMBER.sub(" # ", text).split())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run_and_print_what_is_shown(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "example"}
    for code, shown in EXAMPLE.findall(page.read_text(encoding="utf-8")):
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(compile(code, page.name, "exec"), names)
        plt.close("all")
        if shown:
            expected, actual = wording(shown), wording(printed.getvalue())
            assert doctest.OutputChecker().check_output(expected, actual, doctest.ELLIPSIS), actual
