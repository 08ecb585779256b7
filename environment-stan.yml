# Optional: Stan, the second reference for `hierarchical`. See docs/methods/hierarchical.md.
#   micromamba env create --yes --prefix ./.env-stan --file environment-stan.yml
name: ebpipe-stan
channels:
  - conda-forge
  - nodefaults
dependencies:
  - r-base >=4.5,<4.6
  - r-rstan
  - r-bh
  - r-rcppeigen
  - tbb-devel
  - cxx-compiler
  - make
