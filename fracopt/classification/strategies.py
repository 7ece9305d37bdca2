"""Run the solver that suits a goal, and gather the deterministic rules to choose from."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from fracopt.classification.ascent import ascend_together
from fracopt.classification.decision import RandomizedClassifier
from fracopt.classification.goal import Goal
from fracopt.classification.plugin import TWO_CLASS_CELLS, PluginOracle, oracle_of
from fracopt.classification.problem import as_classifier, guarded, smoothed
from fracopt.classification.refine import leap, refine
from fracopt.classification.sample import rule_of
from fracopt.classification.thresholds import Thresholds
from fracopt.classification.trials import Trials, reweighted
from fracopt.core.arrays import Array
from fracopt.core.means import Mean
from fracopt.core.objective import Custom
from fracopt.core.ratios import MinOfRatios, SumOfRatios
from fracopt.core.result import Result, Status, was_interrupted
from fracopt.solvers.dispatch import solve
from fracopt.solvers.search import Search

#: The first rules are ``argmax p / support ** power``. They do not depend on the order of the
#: classes, and on held-out data they did as well as the paper's five starts.
START_POWERS = np.array([0.0, 0.3, 0.7])
#: A solver of the general kind also gets the balanced rule, which finds every class.
SEED_POWERS = np.array([0.0, 0.3, 0.7, 1.0])
#: A last pass tilts the best rule toward, and away from, the rare classes. It mends a systematic
#: error in the probabilities, and with one free number it cannot overfit much.
TILT_POWERS = np.array([-0.3, -0.15, 0.15, 0.3])
#: A class with this many rows needs no steadying of its counts.
MANY_ROWS = 500
#: Limits for the general solvers. On a finite sample more effort only fits the noise.
N_STARTS, MAX_ITER, HEURISTIC_TOL = 2, 100, 1e-4
#: Thresholds are scored in batches of this size, or thinned to the second if a Python function
#: must score each one.
THRESHOLD_BATCH, MAX_CUSTOM_THRESHOLDS = 2**16, 2**12

_UNPROVEN = {
    Status.OPTIMAL: (Status.STATIONARY, "A stationary point."),
    Status.INFEASIBLE: (Status.NO_FEASIBLE_POINT, "No point was found that meets the constraints."),
}

Advance = Callable[[str], None]


def search_rules(
    trials: Trials, goal: Goal, rng: np.random.Generator, advance: Advance
) -> Result[RandomizedClassifier]:
    """Fill `trials` with candidates, and return the solver's own result, which is a mixture."""
    sample, f = trials.sample, goal.form.objective(goal.cells)
    if sample.codes is not None and len(sample.classes) == 2:
        oracle = oracle_of(sample)
        _add_best_threshold(trials, goal, oracle._thresholds)
        return _solve(trials, goal, oracle, rng, advance)
    if goal.requirements:
        return _solve_constrained(trials, goal, rng, advance)
    if sample.codes is None:
        return _solve_and_polish(trials, goal, rng, advance)
    if isinstance(f, SumOfRatios) and len(f) > 1:
        trials.favour_rare(START_POWERS)
        f = smoothed(goal.form, goal.cells, sample.size)
        result = ascend_together(trials, f, goal.sign, advance)
        _tilt(trials, goal)
        return result
    # Means and minima of per-class figures hang on the rarest class, whose counts are noisiest.
    hangs_on_rarest = isinstance(_innermost(f), Mean | MinOfRatios) or f.curvature == "linear"
    if hangs_on_rarest and not goal.cells and sample.supports.min() * sample.size < MANY_ROWS:
        result = _solve_steadied(trials, goal, rng, advance)
    else:
        result = _solve_and_polish(trials, goal, rng, advance)
    if f.curvature == "linear":
        _add_best_constant(trials, goal.sign * f.gradient(trials.points[0]))
    return result


def _solve_constrained(
    trials: Trials, goal: Goal, rng: np.random.Generator, advance: Advance
) -> Result[RandomizedClassifier]:
    def feasible() -> bool:
        return not goal.shortfalls(trials.points).all()

    def search_for(other: Goal) -> Result[RandomizedClassifier]:
        own = Trials(trials.sample, goal.cells, trials.untuned)
        result = search_rules(own, other, rng, advance)
        best = other.best(own.points)
        trials.add(own.rules[best][None], own.points[[best]])
        return result

    free = search_for(replace(goal, requirements=[]))
    if was_interrupted(free) or (feasible() and not goal.shortfalls(free.x.ravel())):
        return free
    result = _solve_and_polish(trials, goal, rng, advance)
    if was_interrupted(result) or result.status is Status.INFEASIBLE:
        return result
    if not feasible():  # set out again, from the rules that are best at each constraint alone
        for requirement in goal.requirements:
            search_for(Goal(requirement.form, requirement.stated.sign, [], goal.cells))
        leap(trials, goal)
        refine(trials, goal, result.x.ravel(), advance)
    if feasible() and goal.best(np.vstack([result.x.ravel(), trials.points])):
        # A single rule beats the mixture, as a heuristic oracle allows. Mix again, from that rule.
        result = _solve(trials, goal, oracle_of(trials.sample, trials.untuned), rng, advance)
    return result


def _solve_and_polish(
    trials: Trials, goal: Goal, rng: np.random.Generator, advance: Advance
) -> Result[RandomizedClassifier]:
    trials.favour_rare(SEED_POWERS)
    result = _solve(trials, goal, oracle_of(trials.sample, trials.untuned), rng, advance)
    if was_interrupted(result):
        return result
    if goal.requirements or isinstance(goal.form.objective(goal.cells), MinOfRatios):
        refine(trials, goal, result.x.ravel(), advance)
    else:
        _tilt(trials, goal)
    return result


def _solve_steadied(
    trials: Trials, goal: Goal, rng: np.random.Generator, advance: Advance
) -> Result[RandomizedClassifier]:
    """Search on steadier estimates, then count what was found on the labels alone."""
    estimates = Trials(trials.sample.steadied(), goal.cells, trials.untuned)
    result = _solve_and_polish(estimates, goal, rng, advance)
    best = estimates.rules[goal.best(estimates.points)]
    rules = np.array([best, *map(rule_of, result.mixture.witnesses)])
    points = trials.sample.count(rules)
    trials.add(rules[:1], points[:1])
    mixture = replace(result.mixture, points=points[1:])
    return replace(result, mixture=mixture, x=mixture.point)


def _add_best_constant(trials: Trials, direction: Array) -> None:
    """Try predicting one class always. A plug-in rule cannot, where its probability is 0."""
    supports = trials.sample.supports
    slopes = direction.reshape(-1, len(supports))
    worth = supports @ slopes if trials.cells else supports * slopes[0] + slopes[1]
    rule = np.zeros_like(trials.rules[0])
    rule[-1, worth.argmax()] = 1.0
    trials.count(rule[None])


def _tilt(trials: Trials, goal: Goal) -> None:
    best = trials.rules[goal.best(trials.points)]
    trials.count(reweighted(best, trials.rarity(TILT_POWERS)))


def _solve(
    trials: Trials, goal: Goal, oracle: PluginOracle, rng: np.random.Generator, advance: Advance
) -> Result[RandomizedClassifier]:
    """Run the generic solver from the trials so far, and add every rule that it tries."""
    sample, cells = trials.sample, goal.cells
    f = guarded(goal.form, cells, sample.size)
    as_stated = f is goal.form.objective(cells)
    as_stated &= not any(r.form.vanishing.any() for r in goal.requirements)
    if oracle.heuristic and isinstance(f, SumOfRatios) and len(f) > 1:
        f = smoothed(goal.form, cells, sample.size)
    options: dict[str, Any] = {"tol": HEURISTIC_TOL} if oracle.heuristic else {}
    sense: Any = "max" if goal.sign > 0 else "min"
    search = Search(f, oracle, sense=sense, callback=lambda step: advance("solving"), **options)
    pool = search.base
    pairs = zip(trials.points, map(sample.decision, trials.rules), strict=True)
    atoms = [pool.add(point, decision) for point, decision in pairs]
    if goal.requirements or len(sample.classes) == 2:
        search.start = pool.atom(atoms[goal.best(trials.points)])
    seeded = len(pool)
    constraints = [c for r in goal.requirements for c in r.for_solver(cells, sample.size)]
    result = as_classifier(solve(search, constraints, False, N_STARTS, MAX_ITER, rng))
    if len(pool) > seeded:
        trials.add(np.array([rule_of(d) for d in pool.witnesses[seeded:]]), pool.points[seeded:])
    if as_stated or oracle.heuristic:
        return result
    # Any proof is one for the guarded problem, which differs slightly from the stated one.
    status, message = _UNPROVEN.get(result.status, (result.status, result.message))
    return replace(result, bound=goal.sign * np.inf, status=status, message=message, condition="")


def _add_best_threshold(trials: Trials, goal: Goal, table: Thresholds) -> None:
    """Score every threshold, so that the best single rule for two classes is exact."""

    def points(indices: Any) -> Array:
        compact: Array = table.points[indices]
        return compact @ TWO_CLASS_CELLS if goal.cells else compact

    # Among equals, the threshold nearest to 1/2 departs least from the model.
    order = np.argsort(np.abs(table.cuts - 0.5), kind="stable")
    forms = [goal.form, *(r.form for r in goal.requirements)]
    slow = any(isinstance(_innermost(form.objective(goal.cells)), Custom) for form in forms)
    while slow and len(order) > MAX_CUSTOM_THRESHOLDS:  # zoom in on the best of an even selection
        order = np.sort(order)
        stride = -(-len(order) // MAX_CUSTOM_THRESHOLDS)
        centre = stride * goal.best(points(order[::stride]))
        reach = min(MAX_CUSTOM_THRESHOLDS // 4 * stride, len(order) // 4)
        order = order[max(centre - reach, 0) : centre + reach + 1]
    batches = [order[i : i + THRESHOLD_BATCH] for i in range(0, len(order), THRESHOLD_BATCH)]
    finalists = np.array([batch[goal.best(points(batch))] for batch in batches])
    best = finalists[goal.best(points(finalists))]
    trials.add(table.rule(best)[None], points([best]))


def _innermost(objective: Any) -> Any:
    return getattr(objective, "inner", objective)
