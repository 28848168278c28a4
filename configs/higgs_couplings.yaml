# The Higgs boson's couplings to vector bosons and to fermions, and their ratio. Every number is invented.
#
#   hepfit run configs/higgs_couplings.yaml
#
# A rate goes as production * decay / width. Here top-quark loops stand for gluon fusion, and the width is three quarters fermionic.
title: Higgs couplings
simulated: true

channels:
  ZZ:
    data: [131, 24]
    signal: {ggH_VV: [82, 9], VBF_VV: [3, 7]}
    background: {continuum: [38, 5]}
  WW:
    data: [2655, 421]
    signal: {ggH_VV: [410, 45], VBF_VV: [14, 62]}
    background: {top_and_WW: [2200, 300]}
  tautau:
    data: [5190, 388]
    signal: {ggH_ff: [190, 24], VBF_ff: [9, 58]}
    background: {Z: [5000, 310]}

systematics:
  lumi: {"ggH_*": 0.02, "VBF_*": 0.02, continuum: 0.02}
  ggH_theory: {"ggH_*": 0.06}
  VBF_theory: {"VBF_*": 0.025}
  continuum: {continuum: 0.08}
  top_and_WW: {top_and_WW: 0.025}
  Z: {Z: 0.012}

scale:
  ggH_VV: kappa_F^2 * kappa_V^2 / width
  VBF_VV: kappa_V^4 / width
  ggH_ff: kappa_F^4 / width
  VBF_ff: kappa_V^2 * kappa_F^2 / width
define:
  width: 0.75 * kappa_F^2 + 0.25 * kappa_V^2
  lambda_FV: kappa_F / kappa_V
with_poi: [kappa_V, kappa_F]
parameters:  # these rates do not tell the signs
  kappa_V: {bounds: [0, 3]}
  kappa_F: {bounds: [0, 3]}

steps:
  - measure: {quantities: [kappa_V, kappa_F, lambda_FV]}
  - compatibility
  - scan: {name: [kappa_V, kappa_F]}
  - impacts: {poi: lambda_FV}

figures:
  parameters: {kappa_V: $\kappa_V$, kappa_F: $\kappa_F$, lambda_FV: $\kappa_F / \kappa_V$}
