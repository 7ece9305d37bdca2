"""The file format of a saved rule. docs/saved-rules.md describes it."""

import datetime
import hashlib
import json
import os
import shutil
import uuid
from pathlib import Path
from typing import Any

import numpy as np

from fracopt.classification.decision import Decision
from fracopt.core.arrays import Array, finite_array, read_only
from fracopt.metrics.labels import Labels

FORMAT, VERSION = "fracopt-rule", 1


def write(path: str | os.PathLike[str], fields: dict[str, Any]) -> None:
    """Write a rule's fields to a neighbouring file, and move that into place."""
    content = _encode(fields)
    document = {"format": FORMAT, "version": VERSION, "sha256": _digest(content), "rule": content}
    text = json.dumps(document, indent=1, allow_nan=False) + "\n"
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot save to {path}: the folder {target.parent} is missing.")
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("x", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        if target.is_file():
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def read(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Return the fields of a saved rule."""
    try:
        document = json.loads(Path(path).read_bytes())  # from bytes, it detects UTF-16 and a BOM
    except (ValueError, RecursionError) as error:
        raise ValueError(
            f"{path} is damaged or not a saved rule: it is no JSON ({error})."
        ) from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ValueError(f"{path} is not a saved rule: its format is not {FORMAT!r}.")
    version = document.get("version")
    if isinstance(version, int | float) and version > VERSION:
        raise ValueError(
            f"{path} has format version {version}, which is newer than the {VERSION} that this "
            "fracopt reads. Upgrade fracopt."
        )
    if version != VERSION:
        raise ValueError(f"{path} is damaged: its format version is {version!r}.")
    if document.get("sha256") != _digest(document.get("rule")):
        raise ValueError(f"{path} is damaged or was edited: its checksum does not match.")
    try:
        return _decode(document["rule"])
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is damaged: {error!r}.") from None


def _digest(content: Any) -> str:
    """Hash the values and not their spelling, so that a reformatted file still loads."""

    def whole_as_int(text: str) -> float:
        return int(float(text)) if float(text).is_integer() else float(text)

    values = json.loads(json.dumps(content), parse_float=whole_as_int)
    canonical = json.dumps(values, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(canonical.encode()).hexdigest()


def _encode(fields: dict[str, Any]) -> dict[str, Any]:
    first = fields["decisions"][0]
    return {
        "metric": fields["metric"],
        "score_before": fields["score_before"],
        "score_after": fields["score_after"],
        "constraints": [list(pair) for pair in fields["constraints"]],
        "classes": _encode_classes(first.classes),
        "precision": first.precision,
        "class_weights": None if first.class_weights is None else first.class_weights.tolist(),
        "decisions": [
            {"weight": weight, "gains": d.gains.tolist(), "offsets": d.offsets.tolist()}
            for weight, d in zip(fields["weights"].tolist(), fields["decisions"], strict=True)
        ],
        "shares": fields["_shares"].reshape(5, -1).tolist(),
    }


def _decode(content: dict[str, Any]) -> dict[str, Any]:
    classes = read_only(_decode_classes(content["classes"]))
    n, precision, items = len(classes), content["precision"], content["decisions"]
    if precision not in ("float32", "float64") or not items:
        raise ValueError("the precision is unknown, or there are no decisions")
    class_weights = content["class_weights"]
    if class_weights is not None:
        class_weights = _numbers("class_weights", class_weights, (n,))
    decisions = tuple(
        Decision(
            classes,
            _numbers("gains", item["gains"], (n,), (n, n)),
            _numbers("offsets", item["offsets"], (n,)),
            class_weights,
            precision,
        )
        for item in items
    )
    return {
        "metric": str(content["metric"]),
        "score_before": float(content["score_before"]),
        "score_after": float(content["score_after"]),
        "constraints": tuple((str(text), float(value)) for text, value in content["constraints"]),
        "decisions": decisions,
        "weights": _numbers("weight", [item["weight"] for item in items], (len(items),)),
        "_shares": _numbers("shares", content["shares"], (5, n)).ravel(),
    }


def _numbers(name: str, value: Any, *shapes: tuple[int, ...]) -> Array:
    array = finite_array(name, value)
    if array.shape not in shapes:
        raise ValueError(f"{name} has shape {array.shape}")
    return read_only(array)  # type: ignore[no-any-return]


def _encode_classes(classes: Labels) -> dict[str, Any]:
    values = classes.astype(np.int64) if classes.dtype.kind in "mM" else classes
    dtype = "T" if classes.dtype.kind == "T" else classes.dtype.str
    return {"dtype": dtype, "labels": [_encode_label(label) for label in values.tolist()]}


def _decode_classes(content: dict[str, Any]) -> Labels:
    return np.array([_decode_label(label) for label in content["labels"]], dtype=content["dtype"])


def _encode_label(label: Any) -> Any:
    label = label.item() if isinstance(label, np.generic) else label
    if isinstance(label, bytes):
        return {"bytes": label.hex()}
    if isinstance(label, datetime.date):
        return {"datetime" if isinstance(label, datetime.datetime) else "date": label.isoformat()}
    if isinstance(label, bool | int | float | str):
        return label
    raise TypeError(
        f"The label {label!r} is a {type(label).__name__}, which JSON cannot hold. Tune with "
        "strings, numbers, booleans, bytes or dates as labels."
    )


def _decode_label(label: Any) -> Any:
    if not isinstance(label, dict):
        return label
    ((kind, text),) = label.items()
    readers: dict[str, Any] = {
        "bytes": bytes.fromhex,
        "date": datetime.date.fromisoformat,
        "datetime": datetime.datetime.fromisoformat,
    }
    return readers[kind](text)
