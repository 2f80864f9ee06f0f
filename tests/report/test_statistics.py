import numpy as np
import pytest
from scipy import stats

from fastregion.report.statistics import paired


@pytest.mark.parametrize(("cases", "digits"), [(2, 9), (5, 0), (9, 0), (11, 1), (30, 9), (50, 9), (80, 1)])
@pytest.mark.parametrize("shift", [0, 1.5])
def test_the_signed_rank_test_equals_scipys(cases, digits, shift):
    gains = np.random.default_rng(cases).normal(shift, 2, cases).round(digits)
    result = paired(np.append(gains, np.nan))
    assert result.p == pytest.approx(stats.wilcoxon(gains[gains != 0]).pvalue)
    assert result.better + result.worse + result.same == cases
