# The Higgs boson in CMS four-lepton data of 2011 and 2012, with the 4mu, 4e and 2mu2e channels summed.
# The 18 ROOT files and their normalisation are from CERN Open Data record 5501 (Jomhari, Geiser, Bin Anuar;
# https://opendata.cern.ch/record/5501, DOI 10.7483/OPENDATA.CMS.JKB8.D634).
# Download them into a folder named rootfiles, then:
#     hepfit run configs/cms_open_data.yaml --data-dir FOLDER_THAT_HOLDS_ROOTFILES
# The record's authors scaled the signal to the data, so mu is not a ratio to the Standard Model.
title: CMS open data, 2011 and 2012
label: Four-lepton mass [GeV]
fit_range: [70, 181]
window: [121, 130]
sidebands: [[70, 115], [136, 181]]  # these free the background's scale, alpha; the fit uses every bin

data:
  - rootfiles/DoubleMu11.root:demo/mass4mu_8TeV_low
  - rootfiles/DoubleE11.root:demo/mass4e_8TeV_low
  - rootfiles/DoubleMu11.root:demo/mass2mu2e_8TeV_low
  - rootfiles/DoubleMu12.root:demo/mass4mu_8TeV_low
  - rootfiles/DoubleE12.root:demo/mass4e_8TeV_low
  - rootfiles/DoubleMu12.root:demo/mass2mu2e_8TeV_low

# Each entry is [histograms, weight]. Weight = luminosity [1/pb] x cross-section [pb] x factor / generated events.
signal:
  Higgs:
    - [[rootfiles/HZZ11.root:demo/mass4mu_8TeV_low,
        rootfiles/HZZ11.root:demo/mass4e_8TeV_low,
        rootfiles/HZZ11.root:demo/mass2mu2e_8TeV_low], 4.431683e-05]  # 2330 x 0.0057 x 1 / 299683
    - [[rootfiles/HZZ12.root:demo/mass4mu_8TeV_low,
        rootfiles/HZZ12.root:demo/mass4e_8TeV_low,
        rootfiles/HZZ12.root:demo/mass2mu2e_8TeV_low], 0.0002509226]  # 11580 x 0.0065 x 1 / 299973
background:
  ttbar:
    - [[rootfiles/TTBar11.root:demo/mass4mu_8TeV_low,
        rootfiles/TTBar11.root:demo/mass4e_8TeV_low,
        rootfiles/TTBar11.root:demo/mass2mu2e_8TeV_low], 0.004650865]  # 2330 x 177.31 x 0.11 / 9771205
    - [[rootfiles/TTBar12.root:demo/mass4mu_8TeV_low,
        rootfiles/TTBar12.root:demo/mass4e_8TeV_low,
        rootfiles/TTBar12.root:demo/mass2mu2e_8TeV_low], 0.3605732]  # 11580 x 200 x 1 / 6423106
  Drell-Yan:
    - [[rootfiles/DY50TuneZ11.root:demo/mass4mu_8TeV_low,
        rootfiles/DY50TuneZ11.root:demo/mass4e_8TeV_low,
        rootfiles/DY50TuneZ11.root:demo/mass2mu2e_8TeV_low], 0.1773984]  # 2330 x 2475 x 1.12 / 36408225
    - [[rootfiles/DY50TuneZ12.root:demo/mass4mu_8TeV_low,
        rootfiles/DY50TuneZ12.root:demo/mass4e_8TeV_low,
        rootfiles/DY50TuneZ12.root:demo/mass2mu2e_8TeV_low], 1.302404]  # 11580 x 2955 x 1.12 / 29426492
    - [[rootfiles/DY1011.root:demo/mass4mu_8TeV_low,
        rootfiles/DY1011.root:demo/mass4e_8TeV_low,
        rootfiles/DY1011.root:demo/mass2mu2e_8TeV_low], 0.621641]  # 2330 x 9507 x 1.12 / 39909640
    - [[rootfiles/DY1012.root:demo/mass4mu_8TeV_low,
        rootfiles/DY1012.root:demo/mass4e_8TeV_low,
        rootfiles/DY1012.root:demo/mass2mu2e_8TeV_low], 0.02155883]  # 11580 x 10.742 x 1.12 / 6462290
  ZZ:
    - [rootfiles/ZZ4mu11.root:demo/mass4mu_8TeV_low, 0.0001495149]  # 2330 x 0.067 x 1.386 / 1447136
    - [rootfiles/ZZ4mu12.root:demo/mass4mu_8TeV_low, 0.0008244083]  # 11580 x 0.077 x 1.386 / 1499064
    - [rootfiles/ZZ4e11.root:demo/mass4e_8TeV_low, 0.0001448921]  # 2330 x 0.067 x 1.386 / 1493308
    - [rootfiles/ZZ4e12.root:demo/mass4e_8TeV_low, 0.0008243923]  # 11580 x 0.077 x 1.386 / 1499093
    - [rootfiles/ZZ2mu2e11.root:demo/mass2mu2e_8TeV_low, 0.0003273288]  # 2330 x 0.15 x 1.386 / 1479879
    - [rootfiles/ZZ2mu2e12.root:demo/mass2mu2e_8TeV_low, 0.001929272]  # 11580 x 0.18 x 1.386 / 1497445
