"""The scales on which a prior is shifted and stretched."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np
from scipy import special

from ebpipe.core.arrays import Array

LinkName = Literal["identity", "log", "logit"]


class Link(NamedTuple):
    name: LinkName
    of: Callable[[Array], Array]
    inverse: Callable[[Array], Array]
    slope: Callable[[Array], Array]  # dθ / d link(θ), at θ
    low: float  # the range of θ
    high: float
    stride: float  # the longest step for which a quadratic model of a log-likelihood is trusted


IDENTITY = Link("identity", np.positive, np.positive, np.ones_like, -np.inf, np.inf, np.inf)
LOG = Link("log", np.log, np.exp, np.positive, 0.0, np.inf, 3.0)
LOGIT = Link("logit", special.logit, special.expit, lambda p: p * (1 - p), 0.0, 1.0, 3.0)
LINKS = {link.name: link for link in (IDENTITY, LOG, LOGIT)}
