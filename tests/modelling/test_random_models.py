"""A slice of the random models, and checks that their judge can be trusted."""

from dataclasses import replace

import numpy as np
import pytest

import fracopt as fo
from fracopt.modelling.evaluation import Evaluator
from tests.model_generator.forms import random_model
from tests.model_generator.grid import Grid
from tests.model_generator.judge import judge, result_fault
from tests.model_generator.model import Model, Row, Unknown, by_name
from tests.model_generator.structured import structured_model


def test_numpy_and_our_evaluator_agree_on_random_points():
    rng, compared = np.random.default_rng(0), 0
    for seed in range(40):
        model = random_model(seed)
        grid, problem = Grid(model), model.build()
        if "least_above" in model.source():  # which has a variable that NumPy does not know
            continue
        evaluate = Evaluator(problem)
        low, high = np.fmax(grid.lower, -4 * grid.units), np.fmin(grid.upper, 4 * grid.units)
        sample = grid.sample(rng.uniform(low, high, (len(low), 4)))
        values = by_name(model.unknowns, sample.points)
        points = np.vstack([values[v.name()].reshape(v.size, -1) for v in problem.variables()])
        for x, gain in zip(points.T, sample.gains, strict=True):
            value, fault = evaluate(x)
            assert bool(fault) == (gain == -np.inf), (seed, fault)
            if not fault:
                assert value == pytest.approx(gain if model.maximize else -gain, rel=1e-8), seed
                compared += 1
    assert compared > 60


HALF_LINE = Unknown("x", (), 0, np.inf, 1, False, ", nonneg=True")
PEAK = Model("one ratio", [HALF_LINE], True, "cp.sqrt(x)/(x + 1)", [Row("x", "<=", "9")], True)


def test_the_judge_sees_planted_faults():
    result = fo.solve(PEAK.build())

    def fault(x, **changes):
        return result_fault(PEAK, replace(result, **changes), {"x": x})[0]

    assert fault(result.x) == ""
    assert fault(result.x, value=0.4999999) == "wrong point"
    assert fault(9.001, value=9.001**0.5 / 10.001) == "wrong point"
    assert fault(4.0, value=0.4, bound=0.4999999, status=fo.Status.STALLED) == "false bound"
    assert fault(4.0, value=0.4, bound=0.6) == "false bound"


@pytest.mark.parametrize(
    ("error", "fault"),
    [
        (fo.EmptySetError(), "untrue error"),
        (fo.UnboundedSetError(), "untrue error"),
        (fo.DenominatorError(), "untrue error"),
        (np.linalg.LinAlgError(), "foreign traceback"),
    ],
)
def test_the_judge_sees_planted_errors(monkeypatch, error, fault):
    def solve(*arguments, **options):
        raise error

    monkeypatch.setattr(fo, "solve", solve)
    assert judge(replace(PEAK, rows=[]), time_limit=1).fault == fault


@pytest.mark.parametrize("seed", [*range(30), 1164, 3422, 4787, 4804])
def test_no_claim_about_a_random_model_is_false(seed):
    model = random_model(seed)
    verdict = judge(model, time_limit=2)
    assert not verdict.fault, f"{verdict.detail}\n{model.reproduction()}"


@pytest.mark.parametrize("seed", [0, 1, 2, 228])
def test_no_claim_about_a_rewritten_model_is_false(seed):
    model = structured_model(seed)
    verdict = judge(model, time_limit=2)
    assert not verdict.fault, f"{verdict.detail}\n{model.reproduction()}"
