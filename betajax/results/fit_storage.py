"""A fit as the `fit` object of a saved model. docs/saving.md gives the keys."""

import math
import re
from collections.abc import Mapping
from typing import Any, cast

from betajax.core.small_sample import Correction
from betajax.data.options import Information
from betajax.data.schema import Schema
from betajax.fitting.correction import no_correction
from betajax.fitting.covariance import Covariance
from betajax.fitting.fitted import Errors, Estimator, Fitted, Maximum
from betajax.results import storage
from betajax.results.random_effects import RandomEffects

_ERRORS = re.compile(r"(sandwich (?:over ([\d,]+) clusters, )?with the )?(observed|expected)")


def to_stored(fitted: Fitted) -> dict[str, Any]:
    covariance = fitted.covariance
    return {
        "params": fitted.params,
        "covariance": None if covariance is None else covariance._asdict(),
        "loglik": fitted.loglik,
        "optima": [[params, loglik, None if math.isnan(mass) else mass] for params, loglik, mass in fitted.maxima],
        "cov": "no" if covariance is None else str(fitted.errors),
        "method": fitted.estimator.value,
        "notes": fitted.notes,
        "correction": None
        if covariance is None or not fitted.schema.family.has_spread
        else fitted.correction._asdict(),
        "free_parameters": fitted.free_parameters,
        "active_constraints": fitted.active_constraints,
        "random": fitted.random and fitted.random.to_stored(),
    }


def _covariance(stored: Any, size: int) -> Covariance:
    root = stored["root"]
    return Covariance(storage.array(root, size, max(map(len, root))), storage.array(stored["own"], size))


def _errors(text: str) -> Errors:
    if (match := _ERRORS.fullmatch(text)) is None:
        raise ValueError(f"its errors are {text!r}")
    sandwich, clusters, information = match.groups()
    return Errors(cast(Information, information), bool(sandwich), int(clusters.replace(",", "")) if clusters else None)


def from_stored(schema: Schema, content: Mapping[str, Any]) -> Fitted:
    size = sum(schema.sizes)
    covariance = None
    errors = Errors()
    correction = no_correction(size)
    if content["covariance"] is not None:
        covariance = _covariance(content["covariance"], size)
        errors = _errors(content["cov"])
        if schema.family.has_spread:
            correction = Correction(*(storage.array(content["correction"][key], size) for key in Correction._fields))
    maxima = [
        Maximum(storage.array(params, size), float(loglik), math.nan if mass is None else float(mass))
        for params, loglik, mass in content["optima"]
    ]
    free_parameters = content["free_parameters"]
    return Fitted(
        schema,
        storage.array(content["params"], size),
        loglik=float(content["loglik"]),
        estimator=Estimator(content["method"]),
        covariance=covariance,
        errors=errors,
        small_sample=correction,
        maxima=maxima,
        notes=tuple(map(str, content["notes"])),
        free_parameters=None if free_parameters is None else int(free_parameters),
        active_constraints=tuple(map(str, content["active_constraints"])),
        random=RandomEffects.from_stored(schema, content["random"]) if schema.effects else None,
    )
