"""`betajax evaluate`."""

import json as json_format
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import betajax as bj
from betajax.cli import options
from betajax.cli.config import checked, read_toml
from betajax.cli.sample import parse_priors
from betajax.errors import DataError

_KEYS: dict[str, Any] = {
    "data": Path,
    **dict.fromkeys(["folds", "groups", "condition", "score", "weights", "family", "link", "precision_link"], str),
    **dict.fromkeys(["bounds", "score_bounds"], tuple[float, float]),
    "level": float,
    "seed": int,
    **dict.fromkeys(["encoding", "decimal", "sheet"], str),
    "header_row": int,
    "skip_rows": list[int],
}


def _model(given: Any) -> Any:
    if isinstance(given, list):
        return list(map(_model, given))
    if not isinstance(given, dict):
        return given
    model = {key.replace("-", "_"): value for key, value in given.items()}
    if "prior" in model:
        texts = model["prior"] if isinstance(model["prior"], list) else [model["prior"]]
        model["prior"] = parse_priors(list(map(str, texts)))
    return model


@options.with_file_options
def evaluate(
    config: Annotated[Path, Argument(help="A TOML file with the data, the folds and a [models.NAME] table per model.")],
    data: Annotated[Path | None, Option(help="The table, in place of the config's.")] = None,
    folds: Annotated[str | None, Option(metavar="N|COLUMN", help="In place of the config's.")] = None,
    file: Any = None,
    json: options.Json = False,
    output: Annotated[Path | None, Option("--output", "-o", help="Write the scores here, as a table.")] = None,
    predictions: Annotated[Path | None, Option(help="Write every held-out prediction here, as a table.")] = None,
) -> None:
    """Cross-validate models, and print their scores for each held-out group."""
    from betajax.io.writing import table_format

    document = read_toml(config)
    if not isinstance(models := document.pop("models", None), dict):
        raise DataError(f"{config} needs a [models.NAME] table, with a formula, for each model.")
    settings = checked(document, _KEYS, config)
    settings |= {name: value for name, value in file.items() if value not in (None, [], ())}
    stored = settings.pop("data", None)
    path = options.required(data or stored, "data")
    for target in filter(None, (output, predictions)):
        options.require_safe_output(target, path, config)
        table_format(target)
    if output and predictions and output.resolve() == predictions.resolve():
        raise DataError("--output and --predictions name the same file.")
    settings["folds"] = options.number_or_word(folds or settings.get("folds", "5"))
    bj.enable_compilation_cache()
    result = bj.evaluate({name: _model(given) for name, given in models.items()}, path, **settings)
    print(json_format.dumps(result.to_dict(), indent=2, allow_nan=False) if json else result.summary())
    for frame, wanted in ((result.table().reset_index(), output), (result.predictions, predictions)):
        if wanted is not None:
            bj.write_table(frame, wanted)
