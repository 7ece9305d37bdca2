import numpy as np
import pytest
from scipy.optimize import approx_fprime

import fracopt as fo


def problem(seed):
    """Return signed ratios, a shift that covers the unit cube, and two points of it."""
    rng = np.random.default_rng(seed)
    A, B = rng.uniform(-1, 1, (3, 4)), rng.random((3, 4))
    f = fo.SumOfRatios(A, B, rng.uniform(-1, 1, 3), 1, rng.normal(size=3))
    return f, fo.Biconcave(f, shift=5), *rng.random((2, 4))


def test_the_value_is_bensons_formula():
    form = fo.Biconcave(fo.SumOfRatios([[4, 0], [0, 9]], [[1, 2], [3, 1]], weights=[1, 2]))
    assert form([0.5, 2], [1, 1]) == pytest.approx(
        (2 * 0.5 * 2 - 0.25 * 3) + 2 * (2 * 2 * 3 - 4 * 4)
    )


@pytest.mark.parametrize("seed", range(5))
def test_it_touches_the_sum_at_x_and_lies_below_it_elsewhere(seed):
    f, form, x, y = problem(seed)
    u = form.best_u(x)
    assert form(u, x) == pytest.approx(f(x))
    assert form.concave(u).gradient(x) == pytest.approx(f.gradient(x))
    assert form(u, y) < f(y)
    assert form(1.1 * u, x) < f(x)


@pytest.mark.parametrize("seed", range(5))
def test_the_step_is_concave_with_the_right_gradient(seed):
    _, form, x, y = problem(seed)
    step = form.concave(form.best_u(y))
    assert step.gradient(x) == pytest.approx(approx_fprime(x, step), abs=1e-5)
    assert step((x + y) / 2) > (step(x) + step(y)) / 2


def test_a_zero_numerator_has_an_infinite_slope_and_no_nan():
    step = fo.Biconcave(fo.SumOfRatios([[1, 0]], [[1, 2]])).concave([1])
    assert step.gradient([0, 1]).tolist() == [np.inf, -2]


def test_what_the_form_cannot_take_is_refused():
    form = fo.Biconcave(fo.SumOfRatios([[1, 1], [1, -1]], [[1, -1], [1, 1]]))
    with pytest.raises(ValueError, match=r"ratio 1, .* is negative.* shift"):
        form([1, 1], [0, 1])
    with pytest.raises(fo.DenominatorError, match="ratio 0"):
        form.best_u([1, 1])
    with pytest.raises(ValueError, match=r"u\[1\] is -1"):
        form.concave([1, -1])
    with pytest.raises(ValueError, match="u must have one entry per ratio"):
        form.concave([1, 1, 1])
    with pytest.raises(TypeError, match="f must be a SumOfRatios"):
        fo.Biconcave([1, 2])
