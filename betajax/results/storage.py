"""Saved models: versioned JSON that holds numbers and text, never code. docs/saving.md gives the format."""

import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

import numpy as np

from betajax.core.families import Family, make_family
from betajax.data.bound_levels import BoundLevel
from betajax.data.coding import Product
from betajax.data.effects import Effect
from betajax.data.encoding import Encoder
from betajax.data.formula import Part
from betajax.data.response import Bounds, Response
from betajax.data.schema import RowCounts, Schema
from betajax.errors import DataError
from betajax.io.files import PathLike, reading, write_text
from betajax.messages import limits

FORMAT = "betajax"
VERSION = 3
_BYTES_PER_NUMBER = 27

Stored = TypeVar("Stored")


def array(values: Any, *shape: int) -> np.ndarray:
    """Read stored numbers, which must be finite and have this shape."""
    result = np.array(values, float)
    if result.shape != shape or not np.isfinite(result).all():
        raise ValueError(f"expected finite numbers of shape {shape}")
    return result


def _count_entries(value: Any) -> int:
    """Count the entries of every list and dict within a value. A file that has lost one has too few."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return len(value) + sum(_count_entries(item) for item in value if not isinstance(item, float))
    return int(np.cumprod(getattr(value, "shape", ())).sum())


def _encoder_to_json(encoder: Encoder) -> dict[str, Any]:
    return {
        "terms": encoder.part.terms,
        "offsets": encoder.part.offsets,
        "labels": dict(encoder.part.labels),
        "levels": encoder.levels,
        "state": encoder.state,
        "logicals": encoder.logicals,
        "products": [product._asdict() for product in encoder.products],
        "baselines": encoder.baselines,
        "aliases": encoder.aliases,
    }


def _schema_to_json(schema: Schema) -> dict[str, Any]:
    return {
        "family": {"name": schema.family.name, **vars(schema.family)},
        "bounds": schema.bounds,
        "response": schema.response.name,
        "terms": schema.columns,
        "rows": schema.counts._asdict(),
        "formula": schema.formula,
        "weights": schema.weights,
        "encoders": [_encoder_to_json(encoder) for encoder in schema.encoders],
        "constants": schema.constants,
        "with_offsets": schema.with_offsets,
        "effects": [effect._asdict() for effect in schema.effects],
        "on_bounds": schema.response.on_bounds,
        "squeezed": schema.response.is_squeezed,
        "family_note": schema.family_note,
        "owners": schema.owners,
        "bound_levels": [level._asdict() for level in schema.bound_levels],
    }


def _texts(stored: Iterable[Any]) -> tuple[str, ...]:
    return tuple(map(str, stored))


def _product_from_json(stored: Mapping[str, Any], part: Part) -> Product:
    product = Product(int(stored["term"]), _texts(stored["factors"]), _texts(stored["contrasted"]))
    if not set(product.contrasted) <= set(product.factors) <= set(part.terms[product.term]):
        raise ValueError("a term's coding does not match its factors")
    return product


def _encoder_from_json(stored: Mapping[str, Any]) -> Encoder:
    labels = tuple((text, str(label)) for text, label in stored["labels"].items())
    part = Part(tuple(map(_texts, stored["terms"])), _texts(stored["offsets"]), labels=labels)
    part.check()
    levels = {factor: list(values) for factor, values in stored["levels"].items()}
    if not all(values and all(isinstance(level, str | int | float) for level in values) for values in levels.values()):
        raise ValueError("a factor's levels are not labels")
    return Encoder(
        part,
        levels=levels,
        state={text: dict(stored["state"][text]) for text in part.factors + part.offsets},
        logicals=list(_texts(stored["logicals"])),
        products=[_product_from_json(product, part) for product in stored["products"]],
        baselines=dict(stored["baselines"]),
        aliases={
            name: {other: float(share) for other, share in combination.items()}
            for name, combination in stored["aliases"].items()
        },
        trained=True,
    )


def _effect_from_json(stored: Mapping[str, Any]) -> Effect:
    effect = Effect(int(stored["predictor"]), _texts(stored["columns"]), tuple(map(tuple, stored["levels"])))
    if effect.predictor not in (0, 1) or any(len(level) != len(effect.columns) for level in effect.levels):
        raise ValueError("a random effect's description is wrong")
    return effect


def _bound_level_from_json(stored: Mapping[str, Any]) -> BoundLevel:
    factors = _texts(stored["factors"])
    level = BoundLevel(factors, tuple(stored["labels"]), stored["side"], int(stored["rows"]), stored["was_baseline"])
    if level.side not in (0, 1) or len(level.labels) != len(factors):
        raise ValueError("the description of a level on a bound is wrong")
    return level


def _family_from_json(stored: Mapping[str, Any]) -> Family:
    """Restore the family. No setting may fall back on its default."""
    family = make_family(**stored)
    for setting in ("name", *vars(family)):
        if setting not in stored:
            raise KeyError(setting)
    return family


def _schema_from_json(stored: Mapping[str, Any]) -> Schema:
    low, high = map(int, stored["on_bounds"])
    family = _family_from_json(stored["family"])
    counts = RowCounts(**{key: int(value) for key, value in stored["rows"].items()})
    bounds = Bounds.parse(list(stored["bounds"]))
    squeezed_rows = counts.used if stored["squeezed"] else None
    schema = Schema(
        family=family,
        response=Response(str(stored["response"]), bounds, family.support, (low, high), squeezed_rows),
        columns={submodel: _texts(stored["terms"][submodel]) for submodel in family.submodels},
        counts=counts,
        formula=stored["formula"] and str(stored["formula"]),
        weights=stored["weights"] and str(stored["weights"]),
        encoders=tuple(map(_encoder_from_json, stored["encoders"])),
        constants=tuple(value and float(value) for value in stored["constants"]),
        with_offsets=tuple(map(bool, stored["with_offsets"])),
        effects=tuple(map(_effect_from_json, stored["effects"])),
        family_note=stored["family_note"] and str(stored["family_note"]),
        owners=tuple(map(_texts, stored["owners"])),
        bound_levels=tuple(map(_bound_level_from_json, stored["bound_levels"])),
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
    document: dict[str, Any] = {"format": FORMAT, "version": VERSION, "kind": kind}
    document["model"] = _schema_to_json(schema)
    document[kind] = dict(content)
    document["entries"] = _count_entries(document) + 1
    write_text(path, json.dumps(document, default=lambda value: value.tolist(), allow_nan=False) + "\n")


def load(path: PathLike, readers: Mapping[str, Callable[[Schema, Any], Stored]]) -> Stored:
    """Open a saved model. `readers` builds each kind of result from its schema and its stored content."""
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
        return _from_document(document, readers)
    except KeyError as error:
        raise DataError(f"{path} is damaged: it lacks {error}.") from error
    except (TypeError, ValueError, IndexError, AttributeError, OverflowError, RecursionError) as error:
        raise DataError(f"{path} is damaged: {error}") from error


def _from_document(document: dict[str, Any], readers: Mapping[str, Callable[[Schema, Any], Stored]]) -> Stored:
    version = document["version"]
    if version not in range(1, VERSION + 1):
        raise ValueError(f"its version is {version!r}")
    if version < VERSION:
        from betajax.results import migration

        migration.upgrade(document)
    schema = _schema_from_json(document["model"])
    content = document[document["kind"]]
    if bool(schema.effects) != bool(content["random"]):
        raise ValueError("its random effects and their estimates do not match")
    result = readers[document["kind"]](schema, content)
    if _count_entries(document) < document["entries"]:
        raise ValueError("some of its entries are missing")
    return result
