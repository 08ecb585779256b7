# Python, R and the reference packages. The Python libraries are listed in pyproject.toml.
name: ebpipe
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python >=3.11,<3.14
  - uv
  - r-base >=4.5,<4.6
  - rpy2 >=3.6,<3.7
  - r-ashr
  - r-data.table
  - r-deconvolver
  - r-duckdb
  - r-glmmtmb
  - r-inext
  - r-lme4
  - r-locfdr
  - r-mass
  - r-metafor
  - r-mixsqp
  - r-preseqr
  - r-sda
  - r-vegan
  - r-vgam
