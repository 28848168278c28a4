# A simulated diphoton search: 400 signal events at 125 GeV on 40,000 of exp(-m / 30 GeV), drawn by
# analyses/diphoton_search.py. It needs no background template, and no other file:
#     hepfit run configs/diphoton_search.yaml
title: Diphoton search
simulated: true
data:
  - [1488, 1506, 1430, 1335, 1303, 1290, 1235, 1193, 1151, 1108, 1134, 1034, 1014, 938, 922, 936, 902, 862, 869, 848,
     816, 787, 767, 723, 775, 776, 689, 660, 607, 557, 567, 505, 521, 505, 505, 480, 517, 454, 375, 450, 371, 376,
     368, 363, 327, 335, 333, 345, 270, 299, 253, 275, 293, 274, 224, 248, 232, 243, 233, 255]
  - [100, 101, 102, 103, 104, 105, 106, 107, 108, 109, 110, 111, 112, 113, 114, 115, 116, 117, 118, 119, 120, 121,
     122, 123, 124, 125, 126, 127, 128, 129, 130, 131, 132, 133, 134, 135, 136, 137, 138, 139, 140, 141, 142, 143,
     144, 145, 146, 147, 148, 149, 150, 151, 152, 153, 154, 155, 156, 157, 158, 159, 160]
signal: {shape: gaussian, mass: 125, sigma: 2, events: 400}
background: {shape: exponential}
label: Diphoton mass [GeV]
window: [118, 132]
sidebands: [[100, 118], [132, 160]]
steps:
  # The study never looks at the window. The later steps follow its recommendation.
  - background_study: {families: [exponential_polynomial, power_law_sum, bernstein], toys: 2000}
  - sideband_estimate: {function: bernstein4}
  - fit: {functions: bernstein4}
  - fit: {functions: [exponential_polynomial1, bernstein4]}  # their envelope, as a cross-check
  - mass_scan:
      functions: bernstein4
      parameter: mass
      masses: [118, 132]
      points: 15
      method: asymptotic
      global_toys: 2000
