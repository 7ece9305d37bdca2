"""A damaged cache of machine code costs one compilation."""

import runpy

import pytest

MODULE = """
from fracopt.core.compiled import compiled

@compiled
def double(x):
    return 2 * x
"""


@pytest.mark.parametrize("files", ["*.nbi", "*.nbc"])
@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[: len(data) // 2], lambda data: bytes(len(data))],
    ids=["emptied", "cut short", "zeroed"],
)
def test_the_next_run_mends_a_damaged_cache(files, damage, tmp_path, monkeypatch):
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))
    (tmp_path / "module.py").write_text(MODULE)

    def cache_hits():
        double = runpy.run_path(tmp_path / "module.py", run_name=__name__)["double"]
        assert double(2) == 4
        return sum(double.stats.cache_hits.values())

    assert cache_hits() == 0
    (path,) = tmp_path.rglob(files)
    path.write_bytes(damage(path.read_bytes()))
    assert [cache_hits(), cache_hits()] == [0, 1]
