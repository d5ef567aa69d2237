import numpy as np
import pytest

from robreg.numerics.scales import interpolated_quantiles, median, quantile, quantiles, systematic_sample


@pytest.mark.parametrize("seed", range(5))
def test_counts_act_as_repeated_values(seed):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=30).round(1)
    counts = rng.integers(1, 5, 30)
    repeated = np.repeat(values, counts)
    probabilities = np.r_[0, rng.uniform(size=20), 1]
    expected = np.quantile(repeated, probabilities, method="inverted_cdf").tolist()
    assert quantiles(values, counts, probabilities).tolist() == expected
    assert [quantile(values, counts, probability) for probability in probabilities] == expected
    assert np.allclose(interpolated_quantiles(values, counts, probabilities), np.quantile(repeated, probabilities))
    assert values[systematic_sample(values, counts, 1000)].tolist() == sorted(repeated)


@pytest.mark.parametrize("n", [1, 2, 7, 60])
def test_the_median_is_numpys(n):
    values = np.random.default_rng(n).standard_normal(n)
    assert median(values) == np.median(values)
