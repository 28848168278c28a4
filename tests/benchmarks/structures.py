"""Generated models in pyhf's format, whose structures differ from those of the published ones."""

import numpy as np


def _modifier(name, kind, data=None):
    return {"name": name, "type": kind, "data": data}


def _systematics(rng, nominal, norms, morphs):
    modifiers = []
    for index in np.flatnonzero(rng.random(norms) < 0.5):
        size = rng.normal(0, 0.06)
        modifiers.append(_modifier(f"norm{index}", "normsys", {"hi": 1 + size, "lo": 1 - size}))
    for index in np.flatnonzero(rng.random(morphs) < 0.7):
        shift = rng.normal(0, 0.02) + rng.normal(0, 0.04) * np.linspace(-1, 1, len(nominal))
        sides = {"hi_data": (nominal * (1 + shift)).tolist(), "lo_data": (nominal * (1 - shift)).tolist()}
        modifiers.append(_modifier(f"shape{index}", "histosys", sides))
    return modifiers


def structure(*, channels, bins, backgrounds, events, norms=0, morphs=0, per_bin=None, free=0):
    rng = np.random.default_rng(1)
    specs, observations = [], []
    for channel in range(channels):
        signal = 3 * np.sqrt(events / channels / bins) * rng.uniform(0.1, 1) * np.linspace(0.2, 1, bins)
        modifiers = [_modifier("mu", "normfactor"), *_systematics(rng, signal, min(norms, 4), 0)]
        samples = [{"name": "signal", "data": signal.tolist(), "modifiers": modifiers}]
        for index in range(backgrounds):
            nominal = (
                events / backgrounds * rng.uniform(0.3, 1.7) * np.exp(-rng.uniform(0, 3) * np.linspace(0, 1, bins))
            )
            modifiers = _systematics(rng, nominal, norms, morphs)
            if per_bin:
                modifiers.append(_modifier(f"{per_bin}{channel}", per_bin, (0.07 * nominal).tolist()))
            if index < free:
                modifiers.append(_modifier(f"scale{index}", "normfactor"))
            samples.append({"name": f"background{index}", "data": nominal.tolist(), "modifiers": modifiers})
        specs.append({"name": f"c{channel}", "samples": samples})
        counts = rng.poisson(np.sum([sample["data"] for sample in samples], axis=0))
        observations.append({"name": f"c{channel}", "data": counts.astype(float).tolist()})
    measurements = [{"name": "main", "config": {"poi": "mu", "parameters": []}}]
    return {"version": "1.0.0", "channels": specs, "observations": observations, "measurements": measurements}


STRUCTURES = {
    "mostly_per_bin": {"channels": 2, "bins": 27, "backgrounds": 2, "events": 200, "norms": 5, "per_bin": "staterror"},
    "many_counts": {"channels": 40, "bins": 1, "backgrounds": 6, "events": 30, "norms": 90, "free": 2},
    "dense_morphs": {"channels": 2, "bins": 20, "backgrounds": 4, "events": 3000, "morphs": 120},
    "few_events": {
        "channels": 8,
        "bins": 6,
        "backgrounds": 3,
        "events": 6,
        "norms": 20,
        "morphs": 20,
        "per_bin": "staterror",
    },
    "many_bins": {
        "channels": 6,
        "bins": 40,
        "backgrounds": 3,
        "events": 800,
        "norms": 30,
        "morphs": 30,
        "per_bin": "staterror",
    },
}
