"""What a shape of prior provides, so that `learn` can fit it to any likelihood under any predictor."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from ebpipe.core.arrays import Columns
from ebpipe.core.fit import Fit
from ebpipe.core.fitting.sample import Sample
from ebpipe.core.likelihoods import Likelihood
from ebpipe.core.mixture import Mixture


class Form(ABC):
    """A shape, with its options."""

    is_conjugate = False
    spike: float | None = None  # where the shape may have a point mass that the predictor does not move
    centre: float | None = None  # where the rest of it lies, if that is not learned
    se_power = 0.0

    def sample(
        self, data: Likelihood, frequency: ArrayLike | None, covariates: Mapping[str, ArrayLike] | None
    ) -> Sample:
        return Sample.of(data, frequency, covariates)

    @abstractmethod
    def fit(self, sample: Sample, rng: np.random.Generator | None) -> Fit:
        """The plug-in shape for rows at their places and, given `rng`, draws from the shape's posterior."""

    def describe(self, priors: Mixture) -> Columns:
        """The parameters that change as the shape is moved, for each of these priors."""
        return {"prior_mean": priors.mean, "prior_sd": priors.sd}
