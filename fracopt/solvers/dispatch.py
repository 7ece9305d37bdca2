"""Choose the solver from the structure of the problem."""

from pkgutil import resolve_name
from typing import cast

from fracopt.core.mixture import Mixture
from fracopt.core.problem import Kind
from fracopt.core.result import Result
from fracopt.solvers.search import Search, Solver


class _Table:
    """Solvers by kind. Each loads on first use, since a small job would not repay them all."""

    def __init__(self, names: dict[Kind, str]) -> None:
        self.names = names

    def __getitem__(self, kind: Kind) -> Solver:
        return cast(Solver, resolve_name(f"fracopt.solvers.{self.names[kind]}"))


#: The solver for each kind of problem. `maximize`, `tune` and `Metric.check` all go by it.
SOLVERS = _Table(
    {
        "linear": "oracle.frank_wolfe:ONE_CALL",
        "one ratio": "oracle.dinkelbach:DINKELBACH",
        "minimum of ratios": "oracle.maximin:MAXIMIN",
        "sum of ratios": "oracle.alternating:LOCAL_SUM",
        "concave": "oracle.frank_wolfe:FRANK_WOLFE",
        "general": "oracle.frank_wolfe:FRANK_WOLFE",
        "constrained": "oracle.nonlinear:CONSTRAINED",
        "convex program": "conic.levels:CONVEX",
        "one lifted ratio": "conic.levels:LIFTED_DINKELBACH",
        "minimum of lifted ratios": "conic.levels:LIFTED_MAXIMIN",
        "sum of lifted ratios": "conic.sums:LIFTED_SUM",
        "lifted ratios in integers": "integer.solver:LIFTED_INTEGER",
    }
)
#: What takes a solver's place under ``certify=True``, where its own bound proves nothing.
PROVERS = _Table(
    {
        "sum of ratios": "tree:BRANCH_AND_BOUND",
        "sum of lifted ratios": "conic.sums:LIFTED_GLOBAL",
    }
)


def solve(search: Search) -> Result[Mixture]:
    """Run the solver for the search's kind of problem, on what the linear constraints leave."""
    from fracopt.solvers.oracle.restricted.solver import constrained

    problem, solver = search.problem, SOLVERS[search.problem.kind]
    if search.certify:
        _require_provable(search)
        solver = PROVERS[problem.kind] if problem.kind in PROVERS.names else solver
    if search.whole is not None:
        from fracopt.solvers.integer.solver import INTEGER_SUM

        solver = INTEGER_SUM
    elif problem.objective.problem_kind is None and search.integer:
        from fracopt.solvers.integer.answers import among_answers

        solver = among_answers(constrained(solver))
    else:
        solver = constrained(solver)
    result = search.run(solver)
    if search.certify:
        search.require_exact()  # an answer may have shown the oracle to be a heuristic
    return result


def _require_provable(search: Search) -> None:
    search.require_exact()
    if search.problem.kind == "general":
        raise ValueError(
            "certify=True needs a sum of ratios, or an objective that is declared concave when "
            "maximizing and convex when minimizing."
        )
    if not search.problem.provable:
        raise ValueError(
            "certify=True can prove nonlinear constraints only if they are concave, and the "
            "objective is concave or one ratio. Constraints on a linear function or on one "
            "ratio work with any objective."
        )
