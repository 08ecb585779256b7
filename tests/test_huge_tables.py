"""Fine bins only give a huge table's fit its start: the answer is that of the exact rows."""

import numpy as np
import pytest

import ebpipe
from ebpipe.core.fitting import bins
from ebpipe.core.likelihoods import Normal


@pytest.mark.parametrize("method", ["npmle", "g_model", "ash"])
def test_a_start_from_fine_bins_changes_nothing(method, monkeypatch):
    rng = np.random.default_rng(1)
    se = rng.choice([0.5, 1], 100_000)
    estimate = rng.normal(rng.gamma(2, 1, len(se)) * (rng.random(len(se)) < 0.3), se)
    usual = getattr(ebpipe, method)(estimate=estimate, se=se)
    monkeypatch.setattr(bins, "HUGE", 10_000)
    assert bins.binned(Normal.of(estimate, se), np.ones(len(se))).fine
    huge = getattr(ebpipe, method)(estimate=estimate, se=se)
    assert huge.status == usual.status == "ok"
    assert huge.log_likelihood == pytest.approx(usual.log_likelihood, abs=0.1)  # 1e-6 a row is certified
    assert huge.model.prior.sd == pytest.approx(usual.model.prior.sd, rel=1e-3)
