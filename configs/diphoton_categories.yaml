# An unbinned diphoton search in two categories. analyses/diphoton_categories.py simulates its events and runs it.
title: Diphoton search in two categories
simulated: true
variable: m_yy
fit_range: [100, 160]
label: '$m_{\gamma\gamma}$ [GeV]'
window: [120, 130]
data: {files: diphoton.root, tree: events}
background: {continuum: {shape: exponential}}
channels:
  barrel:
    cut: largest_eta < 1.44
    signal: {higgs: {shape: gaussian, mass: 125, sigma: 1.4, events: 90}}
  endcap:
    cut: largest_eta >= 1.44
    signal: {higgs: {shape: gaussian, mass: 125, sigma: 2.4, events: 60}}
systematics:
  lumi: {samples: higgs, effect: 0.02}
  photon_id: {samples: higgs, effect: 0.04}
steps:
  - fit
  - impacts
  # Each category chooses its own background function.
  - significance: {functions: [exponential, power_law]}
  - upper_limit: {functions: [exponential, power_law]}
  - mass_scan: {parameter: mass, masses: [115, 135], points: 21, method: asymptotic}
