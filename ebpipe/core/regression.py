"""A prior whose mean depends on covariates."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import special

from ebpipe.core.arrays import Array
from ebpipe.core.families import Atoms, Betas, Family, Normals
from ebpipe.core.mixture import Mixture


@dataclass(frozen=True)
class Regression:
    """link(prior mean) moves by coefficients · (covariates - centre). Fields are arrays or text."""

    link: Literal["identity", "log", "logit"]
    terms: Array
    centre: Array
    coefficients: Array

    def apply(self, prior: Mixture, covariates: Mapping[str, Array], *, averaged: bool) -> Mixture:
        """Each row's own prior, from the prior at the centre."""
        design = np.array([covariates[term] for term in self.terms]) - self.centre[:, None]
        return Mixture(prior.weights, self._moved(prior.components, self.coefficients @ design))

    def _moved(self, family: Family, offset: Array) -> Family:
        match self.link, family:
            case "identity", Normals(mean, sd):
                return Normals(mean + offset, sd)
            case "logit", Atoms(at):
                return Atoms(special.expit(special.logit(at) + offset))
            case "logit", Betas(alpha, beta):
                log_odds = np.log(alpha / beta) + offset
                return Betas(
                    (alpha + beta) * special.expit(log_odds), (alpha + beta) * special.expit(-log_odds)
                )
        return family.scaled(np.exp(offset))
