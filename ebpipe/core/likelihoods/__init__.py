"""How an observation depends on its unit's true value θ. Each likelihood owns its formulas, in one file."""

from collections.abc import Mapping

from numpy.typing import ArrayLike

from ebpipe.core.errors import InputError
from ebpipe.core.likelihoods.base import Likelihood as Likelihood
from ebpipe.core.likelihoods.binomial import Binomial as Binomial
from ebpipe.core.likelihoods.normal import Measured as Measured
from ebpipe.core.likelihoods.normal import Normal as Normal
from ebpipe.core.likelihoods.poisson import Poisson as Poisson
from ebpipe.core.likelihoods.student import StudentT as StudentT


def likelihood_of(roles: Mapping[str, ArrayLike | None]) -> Likelihood:
    """The likelihood that the given roles imply. Roles that are None, and other roles, are passed over."""
    match {role: values for role, values in roles.items() if values is not None}:
        case {"count": count}:
            return Poisson.of(count, roles.get("exposure"))
        case {"successes": successes, "trials": trials}:
            return Binomial.of(successes, trials)
        case {"estimate": estimate, "se": se, "df": df}:
            return StudentT.of(estimate, se, df)
        case {"estimate": estimate, "se": se}:
            return Normal.of(estimate, se)
        case {"z": z}:
            return Normal.of(z)
    forms = {"count": "count", "successes": "successes and trials", "estimate": "estimate and se", "z": "z"}
    raise InputError(f"Give {', or '.join(form for role, form in forms.items() if role in roles) or 'data'}.")
