import subprocess
import sys

import pytest

import fracopt as fo

HEAVY = {"scipy", "cvxpy", "numba", "sklearn", "matplotlib", "highspy", "tqdm"}


def test_importing_loads_no_heavy_dependency_yet_lists_every_name():
    code = (
        "import sys, fracopt as fo;"
        "print(sorted(set(fo.__all__) - set(dir(fo))));"
        f"print(sorted({HEAVY} & set(sys.modules)))"
    )
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert run.stdout.split() == ["[]", "[]"]


@pytest.mark.parametrize("name", fo.__all__)
def test_every_exported_name_loads_and_is_documented(name):
    assert getattr(fo, name).__doc__


def test_a_misspelt_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="maximise"):
        _ = fo.maximise
