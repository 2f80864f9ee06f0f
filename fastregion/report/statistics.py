"""Intervals over cases, and paired comparisons. Scores are (cases, columns), and NaN is no score."""

import warnings
from functools import cache
from typing import NamedTuple

import numpy as np

from ..io.image import Array

RESAMPLES, LEVEL = 2000, 0.95
MOST_EXACT_CASES = 50  # as in SciPy, which beyond them takes the normal approximation


def mean(scores: Array, axis: int) -> Array:
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # a class in no map stays NaN
        return np.nanmean(scores, axis)


@cache
def _draws(cases: int) -> Array:
    """How often each case is drawn in each resample. All scores share the draws, so differences are paired."""
    return np.random.default_rng(0).multinomial(cases, np.full(cases, 1 / cases), RESAMPLES).astype(np.float64)


def resampled(scores: Array) -> Array:
    """Give the (RESAMPLES, columns) means over cases drawn with replacement."""
    has_score, draws = ~np.isnan(scores), _draws(len(scores))
    with np.errstate(invalid="ignore"):
        return draws @ np.where(has_score, scores, 0) / (draws @ has_score)


def interval(resamples: Array, cases: Array) -> Array:
    """Give (columns, 2) percentiles. A column that fewer than two `cases` have a score in gets NaN."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        bounds = np.nanquantile(resamples, [(1 - LEVEL) / 2, (1 + LEVEL) / 2], 0).T
    return np.where(cases[:, None] > 1, bounds, np.nan)


class Paired(NamedTuple):
    better: int
    worse: int
    same: int
    p: float  # two-sided, of Wilcoxon's signed-rank test


def paired(gains: Array) -> Paired:
    """Take each case's gain, which is positive where it got better."""
    better, worse, same = (int(np.count_nonzero(kind)) for kind in (gains > 0, gains < 0, gains == 0))
    changes = gains[(gains > 0) | (gains < 0)]
    return Paired(better, worse, same, _p_value(changes) if len(changes) else 1 if same else np.nan)


def _p_value(changes: Array) -> float:
    from scipy import stats  # which takes half a second to import

    if len(changes) > MOST_EXACT_CASES:
        return float(stats.wilcoxon(changes).pvalue)
    # With ties, SciPy tries every pattern of signs, which adds up to minutes. Adding one rank at a time is as exact.
    ranks = (2 * stats.rankdata(np.abs(changes))).astype(int)
    chances = np.eye(1, ranks.sum() + 1)[0]
    for rank in ranks:
        chances = (chances + np.roll(chances, rank)) / 2
    return float(min(2 * chances[: min(ranks[changes > 0].sum(), ranks[changes < 0].sum()) + 1].sum(), 1))
