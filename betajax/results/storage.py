"""Saved models: versioned JSON that holds numbers and text, never code. docs/saving.md gives the format."""

import json
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np

from betajax.core.families import make_family
from betajax.data.effects import Effect
from betajax.data.encoding import Encoder
from betajax.data.formula import Part
from betajax.data.response import Bounds
from betajax.data.schema import RowCounts, Schema
from betajax.errors import DataError
from betajax.io.files import PathLike, reading, write_text
from betajax.messages import limits

FORMAT, VERSION = "betajax", 2
_BYTES_PER_NUMBER = 27

Stored = TypeVar("Stored")


def array(values: Any, *shape: int) -> np.ndarray:
    result = np.array(values, float)
    if result.shape != shape or not np.isfinite(result).all():
        raise ValueError(f"expected finite numbers of shape {shape}")
    return result


def _pack_state(value: Any) -> Any:
    """JSON has neither arrays nor integer keys, and the transforms' states have both."""
    if isinstance(value, np.ndarray):
        return {"$array": value.tolist()}
    if isinstance(value, dict):
        if all(isinstance(key, str) for key in value):
            return {key: _pack_state(item) for key, item in value.items()}
        return {"$items": [[key, _pack_state(item)] for key, item in value.items()]}
    return value


def _unpack_state(value: Any) -> Any:
    match value:
        case {"$array": numbers}:
            return np.array(numbers, float)
        case {"$items": items}:
            return {int(key): _unpack_state(item) for key, item in items}
        case dict():
            return {key: _unpack_state(item) for key, item in value.items()}
    return value


def _schema_to_json(schema: Schema) -> dict[str, Any]:
    return {
        "family": {"name": schema.family.name, **vars(schema.family)},
        "bounds": schema.bounds,
        "response": schema.response,
        "terms": schema.columns,
        "rows": schema.counts._asdict(),
        "formula": schema.formula,
        "weights": schema.weights,
        "encoders": [
            {
                "terms": encoder.part.terms,
                "offsets": encoder.part.offsets,
                "levels": encoder.levels,
                "state": _pack_state(encoder.state),
            }
            for encoder in schema.encoders
        ],
        "constants": schema.constants,
        "with_offsets": schema.with_offsets,
        "effects": [effect._asdict() for effect in schema.effects],
        "on_bounds": schema.on_bounds,
        "squeezed": schema.squeezed,
        "family_note": schema.family_note,
        "owners": schema.owners,
    }


def _encoder_from_json(stored: Mapping[str, Any]) -> Encoder:
    part = Part(tuple(tuple(term) for term in stored["terms"]), tuple(stored["offsets"]))
    part.check()
    levels = {factor: list(values) for factor, values in stored["levels"].items()}
    if not all(values and all(isinstance(level, str | int | float) for level in values) for values in levels.values()):
        raise ValueError("a factor's levels are not labels")
    return Encoder(part, levels, dict(_unpack_state(stored["state"])), trained=True)


def _effect_from_json(stored: Mapping[str, Any]) -> Effect:
    effect = Effect(int(stored["predictor"]), tuple(map(str, stored["columns"])), tuple(map(tuple, stored["levels"])))
    if effect.predictor not in (0, 1) or any(len(level) != len(effect.columns) for level in effect.levels):
        raise ValueError("a random effect's description is wrong")
    return effect


def _from_version_1(document: dict[str, Any]) -> None:
    """Version 1 had neither random effects nor mass on the bounds."""
    document["model"] |= {"effects": [], "on_bounds": [0, 0], "squeezed": False, "family_note": None, "owners": []}
    document[document["kind"]] |= {"random": None}


def _schema_from_json(stored: Mapping[str, Any]) -> Schema:
    low, high = map(int, stored["on_bounds"])
    family = make_family(**stored["family"])
    schema = Schema(
        family,
        Bounds.parse(list(stored["bounds"])),
        str(stored["response"]),
        {submodel: tuple(map(str, stored["terms"][submodel])) for submodel in family.submodels},
        RowCounts(**{key: int(value) for key, value in stored["rows"].items()}),
        stored["formula"] and str(stored["formula"]),
        stored["weights"] and str(stored["weights"]),
        tuple(map(_encoder_from_json, stored["encoders"])),
        tuple(value and float(value) for value in stored["constants"]),
        tuple(map(bool, stored["with_offsets"])),
        tuple(map(_effect_from_json, stored["effects"])),
        (low, high),
        bool(stored["squeezed"]),
        stored["family_note"] and str(stored["family_note"]),
        tuple(tuple(map(str, terms)) for terms in stored["owners"]),
    )
    if (len(schema.encoders) or min(len(schema.constants), len(schema.with_offsets))) != len(family.submodels):
        raise ValueError("a submodel's description is missing")
    if schema.owners and tuple(map(len, schema.owners)) != schema.sizes:
        raise ValueError("the terms do not match the columns")
    return schema


def require_loadable(numbers: int) -> None:
    """Refuse to write a file that would be too large to open."""
    most = limits.MODEL_FILE_BYTES // _BYTES_PER_NUMBER
    limits.require_within(most, numbers, "The count of numbers to save", "Take fewer draws, or use to_arviz().")


def save(path: PathLike, kind: str, schema: Schema, content: Mapping[str, Any]) -> None:
    document = {"format": FORMAT, "version": VERSION, "kind": kind, "model": _schema_to_json(schema), kind: content}
    write_text(path, json.dumps(document, default=lambda value: value.tolist(), allow_nan=False) + "\n")


def load(path: PathLike, readers: Mapping[str, Callable[[Schema, Any], Stored]]) -> Stored:
    with reading(path) as file:
        limits.require_within(limits.MODEL_FILE_BYTES, file.stat().st_size, f"The size of {path}", "It is not a model.")
        content = file.read_bytes()
    try:
        document = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise DataError(
            f"{path} is not a saved betajax model, or is damaged: it is not valid JSON ({error})."
        ) from error
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise DataError(f"{path} is not a saved betajax model. Save one with fit.save() or `betajax fit --output`.")
    version = document.get("version")
    if isinstance(version, int) and version > VERSION:
        raise DataError(f"{path} has format version {version}, from a newer betajax. Upgrade betajax to open it.")
    try:
        if version == 1:
            _from_version_1(document)
        elif version != VERSION:
            raise ValueError(f"its version is {version!r}")
        return readers[document["kind"]](_schema_from_json(document["model"]), document[document["kind"]])
    except KeyError as error:
        raise DataError(f"{path} is damaged: it lacks {error}.") from error
    except (TypeError, ValueError, AttributeError, OverflowError, RecursionError) as error:
        raise DataError(f"{path} is damaged: {error}") from error
