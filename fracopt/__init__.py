"""Fractional programming: ratios, and sums of ratios, over any set with a linear oracle.

Every name loads on first use, so importing the package loads none of its heavy dependencies.
"""

import importlib
import logging
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

logging.getLogger("fracopt").addHandler(logging.NullHandler())

_EXPORTS = {
    "classification.beam": ["beam_f"],
    "classification.estimator": ["MetricTunedClassifier"],
    "classification.plugin": ["PluginOracle"],
    "classification.requirements": ["UnmetConstraintsError"],
    "classification.rule": ["Rule"],
    "classification.tuning": ["tune"],
    "classification.ceiling": ["ceiling"],
    "core.biconcave": ["Biconcave"],
    "core.errors": ["DenominatorError", "EmptySetError", "UnboundedSetError"],
    "core.mixture": ["Mixture"],
    "core.objective": ["Objective"],
    "core.oracle": ["LinearMaxOracle", "OracleAnswer"],
    "core.ratios": ["SumOfRatios"],
    "core.result": ["Iterate", "Result", "Status"],
    "metrics.constraints": ["at_least", "at_most"],
    "metrics.metric": ["Metric"],
    "sets.cvxpy_set": ["CvxpySet"],
    "sets.hull": ["ConvexHull", "Simplex"],
    "sets.polytope": ["Polytope"],
    "solvers.alternating": ["alternating_maximization"],
    "solvers.branch_and_bound": ["branch_and_bound"],
    "solvers.dinkelbach": ["dinkelbach"],
    "solvers.dispatch": ["maximize", "minimize"],
    "solvers.frank_wolfe": ["frank_wolfe"],
    "streaming.spade": ["SPADE"],
    "streaming.stamp": ["STAMP"],
    "validation.discrete": ["DiscreteDistribution"],
    "validation.report": ["validate"],
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}
_SUBMODULES = {"datasets": "datasets", "plot": "plot", "references": "validation.references"}

if not TYPE_CHECKING:  # hidden, so that type checkers still report a misspelt name

    def __getattr__(name: str) -> Any:
        if name in _HOMES:
            value = getattr(importlib.import_module(f"fracopt.{_HOMES[name]}"), name)
        elif name in _SUBMODULES:
            value = importlib.import_module(f"fracopt.{_SUBMODULES[name]}")
        else:
            raise AttributeError(f"module 'fracopt' has no attribute {name!r}")
        globals()[name] = value
        return value


def __dir__() -> list[str]:
    return sorted([*_HOMES, *_SUBMODULES, "__version__"])
