"""The hyperprior of the fully Bayesian Poisson-gamma model, and its posterior by quadrature."""
