from dataclasses import replace

import matplotlib
import numpy as np
import pytest
from IPython.core.formatters import DisplayFormatter
from matplotlib import pyplot
from matplotlib.figure import Figure
from scipy import stats

import hepgof
from hepgof.report import plots
from hepgof.report.style import png
from hepgof.studies.sensitivity import Outcome, Sensitivity


def test_the_null_has_the_toys_the_chi2_and_the_observed_value(search):
    toys = stats.chi2(7).rvs(1000, random_state=1)
    result = replace(
        search.result, null_distribution=toys, statistic=20.0, details={}, ndof=7, asymptotic_pvalue=0.1
    )
    ax = plots.null_distribution(result)
    counts, edges, _ = ax.patches[0].get_data()
    observed, curve = ax.lines
    assert counts.sum() == 1000 and observed.get_xdata()[0] == 20
    x, y = curve.get_data()
    half = np.diff(edges)[0] / 2
    np.testing.assert_allclose(y, 1000 * (stats.chi2(7).cdf(x + half) - stats.chi2(7).cdf(x - half)))
    assert len(plots.null_distribution(replace(result, asymptotic_pvalue=None)).lines) == 1


@pytest.mark.parametrize("toys", [[0.0] * 5, [1.0, np.nan, np.inf], [np.nan]])
def test_degenerate_toys_and_an_infinite_statistic_still_plot(search, toys):
    result = replace(search.result, null_distribution=np.array(toys), statistic=np.inf, details={}, ndof=None)
    assert "off scale" in plots.null_distribution(result, ax=Figure().add_subplot()).lines[0].get_label()


def test_awkward_names_draw_and_nothing_global_changes(search):
    before = matplotlib.rcParams.copy()
    figure = plots.projection(search.explanation, search.name)
    for plot in (figure, plots.pulls(search.result), plots.correlations(search.result)):
        assert png(plot, dpi=30).startswith(b"\x89PNG")
    assert "image/png" in DisplayFormatter().format(plots.ranking(search.explanation))[0]
    assert figure.axes[1].get_xlabel().replace("\\$", "$") == search.name
    assert {k: v for k, v in matplotlib.rcParams.copy().items() if k != "backend" and v != before[k]} == {}
    assert not pyplot.get_fignums()


def test_pulls_and_correlations_show_the_fit(search):
    # Two equal normalisations on N events: the covariance is 1 - c / (1 + 2c) and -c / (1 + 2c).
    c = 0.01**2 * search.explanation.prediction.weights.sum()
    matrix = plots.correlations(search.result).images[0].get_array()
    assert matrix[0, 1] == pytest.approx(-c / (1 + c), rel=1e-2)
    points = plots.pulls(search.result).containers[0][0].get_xdata()
    np.testing.assert_allclose(
        np.array(points, float), [fit["value"] for fit in search.result.nuisances.values()]
    )


def test_the_edfs_differ_by_the_ks_distance(search):
    difference = plots.edf(search.explanation, "u").axes[1].lines[0].get_ydata()
    distance = stats.ks_2samp(search.data.values[:, 0], search.reference.source.values[:, 0]).statistic
    assert np.abs(difference).max() == pytest.approx(distance, abs=1e-3)


def test_closure_has_tau_beside_t(search):
    study = hepgof.closure(search.reference, hepgof.KernelNPLM(sigma=4.0), toys=10, rng=1)
    figure = plots.closure(study)
    assert [ax.get_xlabel()[0] for ax in figure.axes] == ["τ", "t"]
    assert [patch.get_data().values.sum() for patch in figure.axes[1].patches] == [10] * 5
    assert len(figure.legends[0].texts) == 5 and png(figure, dpi=30)


def test_power_and_significance_curves():
    z = np.linspace(0, 2, 101)
    study = Sensitivity(tuple(Outcome(size, size / 10, z + k, 10_000) for k, size in enumerate((100, 400))))
    x, y = plots.power(study).lines[0].get_data()
    np.testing.assert_allclose(y, np.clip(1 - x / 2, 0, 1), atol=0.011)
    assert plots.significance_by_size(study).lines[0].get_xydata().tolist() == [[100, 1], [400, 2]]


def test_residuals_keep_the_histograms_shape():
    expected, observed = np.full((2, 3), 100.0), np.array([[100, 130, 100], [80, 100, 100]])

    def test(data, prediction):
        return hepgof.goodness_of_fit(
            data, hepgof.Reference(prediction, exact=True), hepgof.Pearson(), toys=9
        )

    edges = [[0, 1, 3], ["$", "b", "c"]]
    figure = plots.residuals(test(observed, hepgof.Histogram(expected, edges=edges)))
    np.testing.assert_allclose(figure.axes[0].collections[0].get_array(), (observed.T - 100) / 10)
    regions = test(
        *({"a": hepgof.Histogram(x[1]), "b": hepgof.Histogram(x[0])} for x in (observed, expected))
    )
    np.testing.assert_allclose(plots.residuals(regions).axes[1].patches[0].get_data().values, [0, 3, 0])
    with pytest.raises(hepgof.HepgofError, match="no region 'c'"):
        plots.residuals(regions, "c")
