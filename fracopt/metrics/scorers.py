"""scikit-learn's scorers and their names, as metrics of the catalogue."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

#: What depends only on the order or the values of the probabilities, whatever rule follows them.
_OF_PROBABILITIES = ("auc", "average_precision", "log_loss", "brier", "top_k_accuracy", "ndcg")
_FAMILIES = ("f1", "fbeta", "jaccard", "precision", "recall")
_OTHERS = {
    "accuracy": (),
    "balanced_accuracy": (),
    "matthews_corrcoef": (),
    "cohen_kappa": ("weights",),
}


def refuse_ranking(name: str) -> None:
    """Raise if `name` is that of a metric which no decision rule can change."""
    if any(part in name.lower() for part in _OF_PROBABILITIES):
        raise ValueError(
            f"{name} judges the probabilities or their order, so no cut or decision rule can "
            "change it. Only a better model can. Tune a metric of predictions, such as 'f1' or "
            "'balanced_accuracy'."
        )


def from_sklearn(definition: Any) -> tuple[Any, dict[str, Any]] | None:
    """Return the name and keywords of a scorer; None for anything else."""
    function = getattr(definition, "_score_func", definition)  # a scorer has no public fields
    theirs = str(getattr(function, "__module__", "")).startswith("sklearn.metrics")
    if function is definition:
        refuse_ranking(getattr(function, "__name__", "") if theirs else "")
        return None
    if hasattr(owner := getattr(function, "__self__", None), "score_confusion"):
        return owner, {}  # from `Metric.scorer`
    name = getattr(function, "__name__", "this scorer").removesuffix("_score")
    options = _without_defaults(function, getattr(definition, "_kwargs", {}))
    if options.get("zero_division") == 0:
        del options["zero_division"]
    if getattr(definition, "_sign", 1) < 0:
        options["greater_is_better"] = False
    known = set(_OTHERS.get(name, ())) | {"greater_is_better"}
    if theirs and name in _FAMILIES:
        average, positive = options.pop("average", "binary"), options.pop("pos_label", 1)
        if average == "binary":
            options["pos_label"] = positive
        if average in ("binary", "micro", "macro", "weighted") and options.keys() <= known | {
            "beta",
            "pos_label",
        }:
            return name if average == "binary" else f"{average}_{name}", options
    if theirs and name in _OTHERS and options.keys() <= known:
        return name, options
    refuse_ranking(name)
    raise TypeError(
        f"{definition!r} is not in the catalogue, and a function of y_true and y_pred cannot be "
        "tuned. Write it as a function of the confusion matrix, such as "
        "lambda c: (c.tp / (c.tp + c.fp + c.fn)).mean(), or choose from Metric.names()."
    )


def _without_defaults(function: Callable[..., float], options: dict[str, Any]) -> dict[str, Any]:
    """Drop the keywords that only spell out the function's defaults."""
    defaults = {name: p.default for name, p in inspect.signature(function).parameters.items()}
    return {
        name: value
        for name, value in options.items()
        if name not in defaults or np.ndim(value) or value != defaults[name]
    }
