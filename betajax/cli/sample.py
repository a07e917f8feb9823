"""`betajax sample`."""

import json as json_format
import re
from typing import Annotated, Any

from typer import Option

import betajax as bj
from betajax.bayes.priors import BY_NAME
from betajax.cli import options
from betajax.cli.config import configurable
from betajax.errors import DataError
from betajax.messages.wording import require_choice

_PRIOR = re.compile(r"(?:(?P<submodel>\w+)(?:\.(?P<term>.+))?\s*=\s*)?(?P<name>\w+)(?:\((?P<numbers>[^()]*)\))?")


def parse_priors(texts: list[str]) -> dict[str, dict[str, Any]] | None:
    """Each text is [SUBMODEL[.TERM]=]NAME[(SCALE[, MEAN])]."""
    chosen: dict[str, dict[str, Any]] = {}
    for text in texts:
        if (match := _PRIOR.fullmatch(text.strip())) is None:
            raise DataError(
                f"Cannot read the prior '{text}'. Write it as normal(10), mean=horseshoe or mean.x=laplace(1)."
            )
        require_choice("prior", match["name"].lower(), BY_NAME)
        try:
            prior = BY_NAME[match["name"].lower()](*map(float, filter(str.strip, (match["numbers"] or "").split(","))))
        except (TypeError, ValueError) as error:
            raise DataError(f"Cannot read the prior '{match[0]}': {error}") from error
        chosen.setdefault(match["submodel"] or "*", {})[(match["term"] or "*").strip()] = prior
    return chosen or None


@configurable
@options.with_file_options
@options.with_model_options
def sample(
    data: options.DataOrConfig,
    formula: options.Formula = None,
    model: Any = None,
    prior: Annotated[
        list[str] | None, Option(help="Such as 'normal(10)', 'mean=horseshoe' or 'mean.x=laplace(1)'. May be repeated.")
    ] = None,
    method: Annotated[str, Option(help="mcmc, variational, mean-field or laplace.")] = "mcmc",
    proposal: Annotated[str, Option(help="For MCMC: auto, random-walk or independence.")] = "auto",
    chains: Annotated[int, Option(help="For MCMC.")] = 32,
    draws: Annotated[int | None, Option(help="Per chain. By default, MCMC runs until R-hat and ESS are good.")] = None,
    seed: options.Seed = 0,
    device: options.Device = "auto",
    level: options.Level = 0.95,
    file: Any = None,
    json: options.Json = False,
    plots: options.Plots = None,
    output: options.ModelOutput = None,
) -> None:
    """Draw from a model's posterior, and print its summary. Exits with 1 if the result is not to be trusted."""
    from betajax.bayes.run import APPROXIMATIONS
    from betajax.inference.pvalues import require_level

    require_choice("method", method, ["mcmc", *APPROXIMATIONS])
    require_level(level)
    opened = options.open_model(data, formula, output, plots, model | file)
    shared: Any = {"prior": parse_priors(prior or []), "seed": seed, "device": device}
    if draws is not None:
        shared["draws"] = draws
    if method == "mcmc":
        result = opened.sample(chains=chains, proposal=proposal, **shared)
    else:
        result = opened.approximate(method, **shared)

    print(json_format.dumps(result.to_dict(level), indent=2, allow_nan=False) if json else result.summary(level))
    options.save_model(result, output)
    options.save_plots(result, ("trace", "histogram", "predictive"), plots)
    if not result.converged:
        raise bj.FitError("The posterior above is not to be trusted: see its first line, or `converged`.")
