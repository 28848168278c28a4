# A search for a heavy scalar that decays to b quarks. analyses/heavy_scalar_search.py simulates its ntuples and runs it.
title: Heavy scalar search
simulated: true
blind: [SR_*]  # take this line out to unblind
luminosity: 139000  # in 1/pb, as the cross-sections are in pb
variable: m_bb
edges: [200, 260, 320, 400, 500, 620, 760, 1000]
label: "$m_{bb}$ [GeV]"
flow: fold
masses: [300, 400, 500, 650, 800]
mass: 500
simulation: {tree: nominal, weight: w_mc * w_btag, generated: {tree: Runs, sum: genEventSumw}}
data: {files: data.root}
signal: {H: {files: "H_{mass}.root", cross_section: 0.002}}
background:
  diboson: {files: diboson.root, cross_section: 0.02}
  ttV: {files: ttV.root, cross_section: 0.01}
  single_top: {files: single_top.root, cross_section: 0.04}
  W_jets: {files: W_jets.root, cross_section: 0.08}
  Z_jets: {files: Z_jets.root, cross_section: 0.06}
  ttbar: {files: "ttbar_*.root", cross_section: 0.3}
channels:
  SR_2b: {cut: n_leptons == 0 && n_b == 2}
  SR_3b: {cut: n_leptons == 0 && n_b >= 3}
  CR_top: {cut: n_leptons == 1 && n_b >= 2}
  CR_W: {cut: n_leptons == 1 && n_b == 1}
  CR_Z: {cut: n_leptons == 2}
  VR: {cut: n_leptons == 0 && n_b == 1}
mask: VR
systematics:
  lumi: 0.017
  k_{sample}: {samples: [ttbar, "*_jets"], effect: free}
  xsec_{sample}: {samples: [diboson, ttV, single_top], effect: 0.1}
  btag_B{0..5}: {weight: "w_mc * w_{name}_{side}"}
  btag_{C,L}{0..3}: {weight: "w_mc * w_{name}_{side}"}
  JES_{1..5}: {tree: "{name}_{side}", smooth: true}
  JER: {columns: {m_bb: m_bb_smeared}, symmetrise: true, smooth: true}
  pileup: {reweight: "w_pileup_{side}"}
  scale: {samples: "*_jets", reweight: "w_scale[{0..5}]", combine: envelope, only: shape, decorrelate: sample}
  pdf: {samples: [H, ttbar], reweight: "w_pdf[{0..9}]", combine: hessian}
  shower: {samples: ttbar, files: ttbar-herwig.root, symmetrise: true, smooth: true}
  top_pt: {samples: ttbar, channels: [SR_*, VR], reweight: 1 - m_bb / 20000, symmetrise: true}
prune: 0.005
steps:
  - fit: {background_only: true}
  - fit: {asimov: postfit}
  - yields: {background_only: true}
  - pulls: {background_only: true}
  - impacts
  - mass_scan: {method: asymptotic}
hepdata: true
figures: {
  formats: [pdf], experiment: Example, style: ATLAS, energy: 13, luminosity: 139, per_width: 100, log: true,
  mass_label: '$m_H$ [GeV]', cross_section: 0.002, theory: {300: 0.008, 500: 0.001, 800: 0.0001}, theory_uncertainty: 0.15,
  parameters: {mu: '$\mu$'}, samples: {H: {label: '$H$, {mass} GeV'}, ttbar: {label: '$t\bar{t}$'}, single_top: {label: Single top},
    W_jets: {label: '$W$ + jets'}, Z_jets: {label: '$Z$ + jets'}, diboson: {group: Other}, ttV: {group: Other}}}
