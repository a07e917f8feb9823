"""The summary of a fit."""

from betajax.fitting.fitted import Fitted
from betajax.inference.wald import coefficient_table
from betajax.results.summary import Section, Summary, model_facts, number, p_value, statistic, submodel_title

_FORMATS = (number, number, statistic, "{:.0f}".format, p_value, number, number)


def _selected_sections(fitted: Fitted) -> list[Section]:
    """After selection there are no tests, and only the coefficients that are not zero are listed."""
    schema = fitted.schema
    sections = []
    for submodel, coef in schema.by_submodel(fitted.params).items():
        rows = [[name, number(value)] for name, value in zip(schema.terms[submodel], coef, strict=True) if value]
        title = f"{submodel_title(schema, submodel)}: {len(rows):,} of {len(coef):,} not zero"
        sections.append(Section(title, ["", "estimate"], rows))
    return sections


def _tested_sections(fitted: Fitted, level: float, asymptotic: bool) -> list[Section]:
    header = ["", "estimate", "std err", "z" if asymptotic else "t", "df", "p", f"{100 * level:g}% low", "high"]
    columns = coefficient_table(fitted, level, asymptotic).values()
    cells = zip(
        *(map(formatter, column.tolist()) for formatter, column in zip(_FORMATS, columns, strict=True)), strict=True
    )
    return [
        Section(submodel_title(fitted.schema, submodel), header, [[name, *next(cells)] for name in names])
        for submodel, names in fitted.schema.terms.items()
    ]


def fit_summary(fitted: Fitted, likelihood: str, level: float, asymptotic: bool) -> Summary:
    title = f"{fitted.schema.family.name.capitalize()} regression by {fitted.estimator.value}"
    facts = model_facts(fitted.schema) | {"Log-likelihood": likelihood}
    if len(fitted.maxima) > 1:
        facts["Maxima"] = f"{len(fitted.maxima)} distinct local maxima; see the notes below"
    notes = [*fitted.schema.remarks(), *fitted.notes]
    if fitted.covariance is None:
        return Summary.of(title, facts, _selected_sections(fitted), notes)
    sections = _tested_sections(fitted, level, asymptotic)
    if fitted.random:
        sections.append(fitted.random.section(level))
    tests = "are asymptotic" if asymptotic else "are corrected for the sample size"
    notes.append(f"Standard errors use the {fitted.errors} information. Tests and intervals {tests}.")
    return Summary.of(title, facts, sections, notes)
