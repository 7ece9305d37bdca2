"""Run the solver that suits a problem, and gather the deterministic rules to choose from."""

from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from fracopt import methods
from fracopt.classification.oracles.thresholds import Thresholds
from fracopt.classification.tuning.candidates import Candidates, reweighted
from fracopt.classification.tuning.problem import MetricProblem
from fracopt.classification.tuning.single_rules.pattern_search import (
    large_weight_search,
    pattern_search,
)
from fracopt.classification.tuning.single_rules.trust_region import trust_region_search
from fracopt.classification.tuning.smoothing import with_denominator_floor, with_pseudocounts
from fracopt.core.arrays import Array
from fracopt.core.mixture import Mixture
from fracopt.core.options import Options
from fracopt.core.problem import SUMS, is_one_ratio, kind_of
from fracopt.core.result import Result, Status
from fracopt.solvers.oracle.batched import BatchedProblem
from fracopt.solvers.oracle.problem import OracleProblem
from fracopt.solvers.stops import UNMET

#: The first rules are ``argmax p / support ** power``. They do not depend on the order of the
#: classes, and on held-out data they did as well as the paper's five starts.
START_POWERS = np.array([0.0, 0.3, 0.7])
#: A solver of the general kind also gets the balanced rule, which finds every class.
SEED_POWERS = np.array([0.0, 0.3, 0.7, 1.0])
#: A last pass rescales the best rule by these powers of the class priors. It mends a systematic
#: error in the probabilities, and with one free number it cannot overfit much.
PRIOR_POWERS = np.array([-0.3, -0.15, 0.15, 0.3])
#: Limits for the general solvers. On a finite sample more effort only fits the noise.
N_STARTS, MAX_ITER, HEURISTIC_TOL, EXACT_TOL = 2, 100, 1e-4, 1e-6
#: Thresholds are scored in batches of this size, or thinned to the second if a Python function
#: must score each one.
THRESHOLD_BATCH, MAX_CUSTOM_THRESHOLDS = 2**16, 2**12
#: From this many probabilities on, a pattern search is left out if a rule comes within that share
#: of the mixture's score.
LARGE_TABLE, NEAR = 2**20, 1e-3

_UNPROVEN = {
    Status.OPTIMAL: (Status.STATIONARY, "A stationary point."),
    Status.INFEASIBLE: (Status.NO_FEASIBLE_POINT, "No point was found that meets the constraints."),
}

Found: TypeAlias = Result[Mixture]  # its witnesses are rules


def search_plug_in(candidates: Candidates, problem: MetricProblem) -> Found:
    """Add candidates, and return the solver's own result, which is a mixture."""
    oracle = candidates.oracle
    if oracle.sweeps:
        _add_best_threshold(candidates, problem, oracle.thresholds)
        return solve_from(candidates, problem)
    result = search_scores(candidates, problem)
    if problem.free.kind == "linear" and oracle.heuristic and not problem.constraints:
        _add_best_constant(candidates, problem.free.objective.gradient(candidates.points[0]))
    return result


def search_scores(candidates: Candidates, problem: MetricProblem) -> Found:
    """The same for any family whose rules are gains and offsets."""
    if problem.constraints:
        return _solve_constrained(candidates, problem)
    oracle, batched = candidates.oracle, problem.free.kind in methods.BATCHED.kinds
    if not (batched and (oracle.heuristic or oracle.truth.multilabel)):
        return _solve_and_polish(candidates, problem)
    f = (with_pseudocounts if oracle.heuristic else with_denominator_floor)(
        problem.metric, oracle.size
    )
    first, starts = len(candidates), candidates.favour_rare(START_POWERS)
    options = Options(callback=lambda step: candidates.advance(f"smoothed score {step.value:.4f}"))
    stated = BatchedProblem(f, problem.sense, starts=starts, answer=candidates.answer)
    found = methods.solve_by([methods.BATCHED], stated, options)
    rules = tuple(candidates.rules[first + k] for k in found.mixture.witnesses)
    if not found.interrupted:
        _refine(candidates, problem, found)
    return replace(found, mixture=replace(found.mixture, witnesses=rules))


def _solve_constrained(candidates: Candidates, problem: MetricProblem) -> Found:
    def feasible() -> bool:
        return not problem.shortfalls(candidates.points).all()

    def search_for(other: MetricProblem) -> Found:
        own = replace(candidates)
        try:
            return (search_scores if other_kind else search_plug_in)(own, other)
        finally:  # even after Ctrl-C
            if len(own):
                best = other.best(own.points)
                candidates.add(own.rules[best][None], own.points[[best]])

    other_kind = candidates.oracle.truth.multilabel
    free = search_for(replace(problem, constraints=[]))
    if free.interrupted or (feasible() and not problem.shortfalls(free.x.ravel())):
        return free
    result = _solve_and_polish(candidates, problem)
    if result.interrupted or result.status is Status.INFEASIBLE:
        return result
    if not feasible():  # set out again, from the rules that are best at each constraint alone
        for r in problem.constraints:
            if search_for(MetricProblem(r.metric, [])).interrupted:
                raise KeyboardInterrupt
        large_weight_search(candidates, problem)
        pattern_search(candidates, problem, result.x.ravel())
    if feasible() and problem.best(np.vstack([result.x.ravel(), candidates.points])):
        # A single rule beats the mixture, as a heuristic oracle allows. Mix again, from that rule.
        result = solve_from(candidates, problem)
    return result


def _solve_and_polish(candidates: Candidates, problem: MetricProblem) -> Found:
    candidates.favour_rare(SEED_POWERS)
    result = solve_from(candidates, problem)
    if not result.interrupted:
        _refine(candidates, problem, result)
    return result


def _refine(candidates: Candidates, problem: MetricProblem, result: Found) -> None:
    kinked = problem.constraints or problem.free.kind == "minimum of ratios"
    formula = problem.free.kind == "general" and not problem.metric.objective.user_defined
    if _close_in(candidates, problem, result):
        return
    if kinked or formula or candidates.oracle.actions:
        pattern_search(candidates, problem, result.x.ravel())
    else:
        _rescale_by_prior(candidates, problem)


def _close_in(candidates: Candidates, problem: MetricProblem, result: Found) -> bool:
    """On a large table, tell whether a few passes find one rule that does what the mixture does."""
    oracle, target = candidates.oracle, result.x.ravel()
    large = oracle.cells >= LARGE_TABLE and problem.free.kind != "minimum of ratios"
    if not (large and problem.constraints) or result.status in UNMET:
        return False
    trust_region_search(candidates, problem, result.mixture)
    best, mixed = candidates.points[problem.best(candidates.points)], problem.rewards(target)
    return not problem.shortfalls(best) and bool(problem.rewards(best) >= mixed - NEAR * abs(mixed))


def _add_best_constant(candidates: Candidates, direction: Array) -> None:
    """Try predicting one class always. A plug-in rule cannot, where its probability is 0."""
    space, rule = candidates.oracle.space, np.zeros_like(candidates.rules[0])
    values = space.constant_values(candidates.oracle.truth.supports, direction.ravel())
    rule[-1, np.where(candidates.oracle.sample.barred, -np.inf, values).argmax()] = 1.0
    candidates.count(rule[None])


def _rescale_by_prior(candidates: Candidates, problem: MetricProblem) -> None:
    best = candidates.rules[problem.best(candidates.points)]
    candidates.count(reweighted(best, candidates.rarity(PRIOR_POWERS)))


def solve_from(candidates: Candidates, problem: MetricProblem) -> Found:
    """Run the generic solver from the candidates so far, and add every rule that it tries."""
    oracle, metric = candidates.oracle, problem.metric
    f = with_denominator_floor(metric, oracle.size)
    as_stated = not any(m.vanishing.any() for m in problem.metrics)
    if oracle.heuristic and kind_of(f) in SUMS and not is_one_ratio(f):
        f = with_pseudocounts(metric, oracle.size)
    constraints = tuple(row for r in problem.constraints for row in r.for_solver(oracle))
    stated = OracleProblem(f, problem.sense, constraints, oracle=oracle)
    pool = stated.pool
    for point, rule in zip(candidates.points, candidates.rules, strict=True):
        pool.answered[pool.add(point, rule)] = None
    from_best = problem.constraints or len(oracle.truth.supports) == 2
    options = Options(
        certify=False,
        n_starts=1 if problem.free.kind == "general" and not problem.constraints else N_STARTS,
        x0=candidates.points[problem.best(candidates.points)] if from_best else None,
        tol=HEURISTIC_TOL if oracle.heuristic else EXACT_TOL,
        max_iter=MAX_ITER,
        time_limit=candidates.time_left,
        random_state=candidates.rng,
        callback=lambda step: candidates.advance("solving"),
    )
    seeded = len(pool)
    try:
        result = methods.solve(stated, options)
    except ValueError:  # a formula with no value for any rule can say why
        metric.score(candidates.points[problem.best(candidates.points)])
        raise
    result = result if candidates.time_left else replace(result, interrupted=True)
    if len(pool) > seeded:
        candidates.add(np.array(pool.witnesses[seeded:]), pool.points[seeded : len(pool)])
    if as_stated or oracle.heuristic:
        return result
    # Any proof is one for the problem with floors, which differs slightly from the stated one.
    status, message = _UNPROVEN.get(result.status, (result.status, result.message))
    if result.status in _UNPROVEN:
        message += f" Method: {methods.methods_for(stated)[0].description}."
    no_bound = problem.free.sign * np.inf
    return replace(result, bound=no_bound, status=status, message=message, condition="")


def _add_best_threshold(candidates: Candidates, problem: MetricProblem, table: Thresholds) -> None:
    """Score every threshold, so that the best single rule for two classes is exact."""

    def points(indices: Any) -> Array:
        return np.asarray(table.points[indices] @ candidates.oracle.space.from_two_classes())

    # Among equals, the threshold nearest to 1/2 departs least from the model.
    order = np.argsort(np.abs(table.cuts - 0.5), kind="stable")
    slow = any(metric.objective.user_defined for metric in problem.metrics)
    while slow and len(order) > MAX_CUSTOM_THRESHOLDS:  # zoom in on the best of an even selection
        order = np.sort(order)
        stride = -(-len(order) // MAX_CUSTOM_THRESHOLDS)
        centre = stride * problem.best(points(order[::stride]))
        reach = min(MAX_CUSTOM_THRESHOLDS // 4 * stride, len(order) // 4)
        order = order[max(centre - reach, 0) : centre + reach + 1]
    batches = [order[i : i + THRESHOLD_BATCH] for i in range(0, len(order), THRESHOLD_BATCH)]
    finalists = np.array([batch[problem.best(points(batch))] for batch in batches])
    best = finalists[problem.best(points(finalists))]
    candidates.add(table.rule(best)[None], points([best]))
