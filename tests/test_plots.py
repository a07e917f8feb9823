"""The values drawn in every plot, against values computed here from the coefficients or the draws."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats
from scipy.special import expit

import betajax as bj
from tests import simulated

pytest.importorskip("matplotlib")

UNIT = simulated.table()
LOW = 1
WIDTH = 4
FRAME = UNIT.assign(y=LOW + WIDTH * UNIT.y)
BOUNDS = (LOW, LOW + WIDTH)
ROWS = len(FRAME)
DESIGN = np.column_stack([np.ones(ROWS), FRAME.x, FRAME.z])


def distribution(params):
    """The distribution of each row under `simulated.FORMULA`, in the response's units. Draws go in the first axis."""
    mean = expit(params[..., :3] @ DESIGN.T)
    precision = np.exp(params[..., 3:] @ DESIGN[:, [0, 2]].T)
    return stats.beta(mean * precision, (1 - mean) * precision, LOW, WIDTH)


def in_order_of(values):
    """Split the rows, in order of their values, at the twelfths."""
    edges = [-np.inf, *np.quantile(values, np.arange(1, 12) / 12), np.inf]
    return [(values > low) & (values <= high) for low, high in itertools.pairwise(edges)]


def band(collection):
    """Read the places, lower edges and upper edges of a filled band."""
    across, up = collection.get_paths()[0].vertices.T
    places = np.unique(across)
    return places, *(np.array([edge(up[across == place]) for place in places]) for edge in (np.min, np.max))


def bar_ends(collection):
    """Read the lower and upper ends of vertical bars, as (2, bars)."""
    return np.array(collection.get_segments())[..., 1].T


@pytest.fixture(scope="module")
def fit():
    return bj.Model(simulated.FORMULA, FRAME, bounds=BOUNDS).fit()


@pytest.fixture(scope="module")
def scores(fit):
    return stats.norm.ppf(distribution(fit.params).cdf(FRAME.y))


def test_the_residual_plot(fit, scores):
    panels = fit.plot_residuals().axes
    for panel, across in zip(panels, (distribution(fit.params).mean(), np.arange(1, ROWS + 1)), strict=True):
        assert_allclose(panel.collections[0].get_offsets(), np.column_stack([across, scores]), atol=1e-7)
        local_means, *guides = panel.lines
        expected = [(across[group].mean(), scores[group].mean()) for group in in_order_of(across)]
        assert_allclose(local_means.get_xydata(), expected, atol=1e-7)
        assert_allclose([guide.get_ydata()[0] for guide in guides], stats.norm.ppf([0.025, 0.5, 0.975]), atol=1e-3)


def test_the_residual_plot_numbers_rows_as_the_table_does():
    fit = bj.Model(simulated.FORMULA, FRAME.assign(x=FRAME.x.mask(FRAME.index == 2)), bounds=BOUNDS).fit()
    rows = fit.plot_residuals().axes[1].collections[0].get_offsets()[:, 0]
    assert_array_equal(rows, [1, 2, *range(4, ROWS + 1)])


def test_the_quantile_plot(fit, scores):
    (panel,) = fit.plot_qq(level=0.8).axes
    envelope, points = panel.collections
    ranks = np.arange(1, ROWS + 1)
    # The k-th smallest of n uniform numbers has a beta distribution.
    low, middle, high = stats.norm.ppf(stats.beta(ranks, ROWS + 1 - ranks).ppf([[0.1], [0.5], [0.9]]))
    assert_allclose(points.get_offsets(), np.column_stack([middle, np.sort(scores)]), atol=1e-7)
    assert_allclose(band(envelope), [middle, low, high], atol=1e-7)
    assert_allclose(*panel.lines[0].get_data())


def test_the_calibration_of_the_mean(fit):
    panel = fit.plot_calibration().axes[0]
    predicted = distribution(fit.params).mean()
    groups = in_order_of(predicted)
    centres = np.array([(predicted[group].mean(), FRAME.y[group].mean()) for group in groups])
    stderr = np.array([stats.sem((FRAME.y - predicted)[group], ddof=0) for group in groups])
    assert_allclose(panel.lines[0].get_xydata(), centres, atol=1e-7)
    assert_allclose(bar_ends(panel.collections[0]), stats.norm.interval(0.95, centres[:, 1], stderr), atol=1e-4)
    diagonal = panel.lines[-1]
    assert diagonal.get_slope() == 1
    assert_allclose(*diagonal.get_xy1())


def test_the_calibration_of_the_distribution(fit):
    *bars, allowed = fit.plot_calibration().axes[1].patches
    counts, edges = np.histogram(distribution(fit.params).cdf(FRAME.y), 10, (0, 1))
    assert_allclose([(bar.get_x(), bar.get_height()) for bar in bars], np.column_stack([edges[:-1], counts]), atol=1e-9)
    count = stats.binom(ROWS, 0.1)
    expected = stats.norm.interval(0.95, count.mean(), count.std())
    assert_allclose([allowed.get_y(), allowed.get_y() + allowed.get_height()], expected, atol=1e-3)


def average_means(fit, designs):
    """Average the mean over each design's rows. Return the averages and 80% intervals by the delta method."""
    means = expit(designs @ fit.coef["mean"].to_numpy())
    gradients = WIDTH * np.mean((means * (1 - means))[..., None] * designs, axis=1)
    covariance = fit.vcov.loc["mean", "mean"].to_numpy()
    residual_df = ROWS - designs.shape[-1]
    stderr = np.sqrt(np.sum(gradients @ covariance * gradients, axis=1) * ROWS / residual_df)
    averages = LOW + WIDTH * means.mean(axis=1)
    return averages, np.array(stats.t.interval(0.8, residual_df, averages, stderr))


def assert_intervals(found, expected):
    """An interval may be taken on the link's scale, which moves both ends a little but hardly changes its width."""
    widths = expected[1] - expected[0]
    assert_allclose(found[1] - found[0], widths, rtol=5e-3)
    assert_allclose((found - expected) / widths, 0, atol=0.05)


def test_the_effects_plot():
    fit = bj.Model("y ~ x + g", FRAME, bounds=BOUNDS).fit()
    curve, levels = fit.plot_effects(level=0.8).axes
    design = np.column_stack([np.ones(ROWS), FRAME.x, FRAME.g == "b", FRAME.g == "c"])
    assert [curve.get_title(), levels.get_title()] == ["x", "g"]

    places, drawn = curve.lines[0].get_data()
    assert_allclose(places, np.linspace(FRAME.x.min(), FRAME.x.max(), len(places)))
    designs = np.repeat([design], len(places), axis=0)
    designs[..., 1] = np.reshape(places, (-1, 1))
    averages, intervals = average_means(fit, designs)
    assert_allclose(drawn, averages, rtol=1e-8)
    band_places, *edges = band(curve.collections[0])
    assert_allclose(band_places, places)
    assert_intervals(np.array(edges), intervals)

    designs = np.repeat([design], 3, axis=0)
    designs[..., 2:] = np.eye(3)[:, None, 1:]
    averages, intervals = average_means(fit, designs)
    assert [label.get_text() for label in levels.get_xticklabels()] == ["a", "b", "c"]
    assert_allclose(levels.lines[0].get_xydata(), np.column_stack([levels.get_xticks(), averages]), rtol=1e-8)
    assert_intervals(bar_ends(levels.collections[0]), intervals)


@pytest.fixture(scope="module")
def posterior():
    return bj.Model(simulated.FORMULA, FRAME, bounds=BOUNDS).sample(chains=4, draws=300, seed=0)


def draws_by_name(posterior):
    return {
        f"{submodel}.{term}": posterior.draws[submodel][..., place]
        for submodel, terms in posterior.terms.items()
        for place, term in enumerate(terms)
    }


@pytest.mark.parametrize("terms", [None, ["precision.z", "mean.x"]])
def test_the_trace_plot(posterior, terms):
    draws = draws_by_name(posterior)
    panels = posterior.plot_trace(terms).axes
    assert [panel.get_title() for panel in panels] == list(terms or draws)
    for panel in panels:
        for line, chain in zip(panel.lines, draws[panel.get_title()], strict=True):
            assert_array_equal(line.get_data(), [np.arange(len(chain)), chain])


def test_the_histograms(posterior):
    draws = draws_by_name(posterior)
    panels = posterior.plot_histogram().axes
    assert [panel.get_title() for panel in panels] == list(draws)
    for panel in panels:
        values = draws[panel.get_title()].ravel()
        bars = panel.patches
        edges = np.array([*(bar.get_x() for bar in bars), bars[-1].get_x() + bars[-1].get_width()])
        counts = np.histogram(values, edges)[0]
        assert counts.sum() >= 0.99 * len(values)
        # Rounding may move a draw that lies on an outer edge, and a chain repeats a draw a few times.
        shares = [bar.get_height() * bar.get_width() for bar in bars]
        assert_allclose(shares, counts / counts.sum(), atol=5 / len(values))
        assert_allclose([line.get_xdata()[0] for line in panel.lines], np.quantile(values, [0.025, 0.975]))


def test_the_predictive_check(posterior):
    replicated, observed = (patch.get_data() for patch in posterior.plot_predictive().axes[0].patches)
    assert_array_equal(observed.values, np.histogram(FRAME.y, observed.edges)[0])
    assert observed.values.sum() == ROWS
    assert_array_equal(replicated.edges, observed.edges)

    params = np.concatenate(list(posterior.draws.values()), axis=-1).reshape(-1, 5)
    data_sets = distribution(params).rvs(random_state=0)
    counts = [np.histogram(data_set, observed.edges)[0] for data_set in data_sets]
    low, high = np.quantile(counts, [0.05, 0.95], axis=0)
    # The plot has only 100 data sets. Their quantiles are off by about 0.7 rows in each bin, and far less on average.
    for found, expected in ((replicated.baseline, low), (replicated.values, high)):
        assert_allclose(found, expected, atol=3)
        assert np.mean(found - expected) == pytest.approx(0, abs=0.5)


BUDGETS = [0.1, 0.4, 0.8, 2.0]
FOLDS = np.arange(ROWS) % 4


@pytest.fixture(scope="module")
def selected():
    return bj.Model("y ~ x + z", UNIT).select(folds=FOLDS, budgets=BUDGETS, adaptive=False, refit=False, rule="best")


def within_budget(budget, training):
    """Fit the training rows by SciPy. Return the standardised slopes, and every row's log-likelihood."""
    columns = DESIGN[:, 1:]
    standardised = (columns - columns[training].mean(axis=0)) / columns[training].std(axis=0)

    def log_likelihoods(params):
        mean = expit(params[0] + standardised @ params[1:3])
        return stats.beta.logpdf(UNIT.y, mean * np.exp(params[3]), (1 - mean) * np.exp(params[3]))

    signs = [[0, first, second, 0] for first in (-1, 1) for second in (-1, 1)]
    params = optimize.minimize(
        lambda params: -log_likelihoods(params)[training].mean(),
        [0, 0, 0, 2],
        method="SLSQP",
        constraints=optimize.LinearConstraint(signs, ub=budget),
        tol=1e-13,
    ).x
    return params[1:3], log_likelihoods(params)


def test_the_path_plot(selected):
    (panel,) = selected.plot_path().axes
    lines = {line.get_label(): line for line in panel.lines}
    slopes = np.transpose([within_budget(budget, np.ones(ROWS, bool))[0] for budget in BUDGETS])
    for name, expected in zip("xz", slopes, strict=True):
        assert_allclose(lines[name].get_data(), [BUDGETS, expected], atol=1e-5)
    assert lines["chosen"].get_xdata()[0] == selected.budgets["mean"]


def test_the_cross_validation_plot(selected):
    (panel,) = selected.plot_cv().axes
    chosen, curve = panel.lines
    by_fold = np.array(
        [[within_budget(budget, fold != FOLDS)[1][fold == FOLDS].mean() for fold in range(4)] for budget in BUDGETS]
    )
    scores = by_fold.mean(axis=1)
    stderr = stats.sem(by_fold - by_fold[scores.argmax()], axis=1)
    assert_allclose(curve.get_xydata().T, [BUDGETS, scores], atol=1e-5)
    assert_allclose(bar_ends(panel.collections[0]), [scores - stderr, scores + stderr], atol=1e-5)
    assert chosen.get_xdata()[0] == BUDGETS[scores.argmax()]
