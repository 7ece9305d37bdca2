import numpy as np
import pytest

import fracopt as fo
from tests.validation.problems import random_polytope, random_ratios


@pytest.mark.parametrize("seed", range(12))
def test_frank_wolfe_solves_bensons_concave_step(seed):
    rng = np.random.default_rng(seed)
    X, f = random_polytope(rng), random_ratios(rng, 2 + seed % 4)
    step = fo.Biconcave(f).concave(rng.uniform(0.1, 1.5, len(f)))
    exact, result = fo.references.concave(step, X), fo.frank_wolfe(step, X)
    assert result.status is fo.Status.OPTIMAL
    assert result.value == pytest.approx(exact.value, abs=1e-6)
    assert result.bound >= exact.value - 1e-8


@pytest.mark.parametrize("seed", range(12))
def test_both_dinkelbach_methods_match_charnes_cooper(seed):
    rng = np.random.default_rng(seed)
    X, f = random_polytope(rng), random_ratios(rng, 1, signed=True)
    exact = fo.references.charnes_cooper(f, X)
    for method in ("newton", "bisection"):
        result = fo.dinkelbach(f, X, method=method)
        assert result.status is fo.Status.OPTIMAL
        assert result.value == pytest.approx(exact.value, abs=1e-6)
        assert result.bound >= exact.value - 1e-8


@pytest.mark.parametrize("seed", range(3))
def test_exact_steps_cannot_improve_the_alternations_answer(seed):
    rng = np.random.default_rng(seed)
    X, f = random_polytope(rng), random_ratios(rng, 3, signed=True)
    result = fo.alternating_maximization(f, X, n_starts=2)
    exact = fo.references.alternating(f, X, x0=result.x)
    assert exact.value == pytest.approx(result.value, abs=1e-6)
