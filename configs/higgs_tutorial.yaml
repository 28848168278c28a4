# The four-lepton exercise of the statistics course at https://stattutorial.docs.cern.ch.
# Download Histograms_fake.root (by I. van Vulpen and A. Heijboer) from the course's pages, then:
#     hepfit run configs/higgs_tutorial.yaml --data-dir FOLDER_WITH_THE_FILE
title: Four-lepton exercise
simulated: true
data: Histograms_fake.root:h_m4l_data_fake
signal: {Higgs: Histograms_fake.root:h_m4l_Higgs125_fake}
background: {ZZ: Histograms_fake.root:h_m4l_ZZ_fake}
label: Four-lepton mass [GeV]
window: [119.82, 130.09]  # the course's 10 GeV window, widened to whole bins
sidebands: [[150, 400]]
rebin: 10
figures: {x_range: [70, 400]}
steps:
  - sideband_estimate: {rebin: 1}  # on the file's own bins, as in the course
  - fit
  - scan
  - significance: {method: asymptotic}
  - upper_limit: {method: asymptotic}
