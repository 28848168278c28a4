"""Seeded random models in pyhf's format, with every kind of modifier."""

import numpy as np


def random_spec(seed, *, channels=None, bins=None, samples=None, systematics=None, events=None, free_shapes=True):
    rng = np.random.default_rng(seed)
    channels = channels or int(rng.integers(1, 4))
    bins = bins or int(rng.integers(2, 6))
    systematics = int(rng.integers(0, 7)) if systematics is None else systematics
    events = events or 10 ** rng.uniform(-0.5, 3)

    def sample(channel, index):
        nominal = events * rng.uniform(0.1, 1, bins) * (0.3 if index == 0 else 1)
        modifiers = [("lumi", "lumi", None)] if index == 0 or rng.random() < 0.6 else []
        if index == 0:
            modifiers.append(("mu", "normfactor", None))
        elif index == 1 and bins > 2 and rng.random() < 0.5:
            modifiers.append(("k", "normfactor", None))
        elif index == 2 and free_shapes and channels > 1 and seed % 3 == 0:
            modifiers.append(("free", "shapefactor", None))
        for k in range(systematics):
            if rng.random() < 0.5:
                hi, lo = np.exp(rng.normal(0, 0.12) * np.array([1, -rng.uniform(0.3, 1.5)]))
                modifiers.append((f"sys{k}", "normsys", {"hi": hi, "lo": lo}))
            if rng.random() < 0.4:
                shift = rng.normal(0, 0.07, bins)
                hi, lo = nominal * (1 + shift), nominal * (1 - shift * rng.uniform(0.3, 1.5, bins))
                modifiers.append((f"sys{k}", "histosys", {"hi_data": hi.tolist(), "lo_data": lo.tolist()}))
        if rng.random() < 0.6:
            modifiers.append((f"stat_c{channel}", "staterror", (nominal * rng.uniform(0.02, 0.2, bins)).tolist()))
        if rng.random() < 0.25:
            modifiers.append(
                (f"shape_{channel}_{index}", "shapesys", (nominal * rng.uniform(0.05, 0.8, bins)).tolist())
            )
        return {
            "name": f"s{index}",
            "data": nominal.tolist(),
            "modifiers": [{"name": name, "type": kind, "data": data} for name, kind, data in modifiers],
        }

    specs = [
        {"name": f"c{c}", "samples": [sample(c, s) for s in range(samples or int(rng.integers(2, 5)))]}
        for c in range(channels)
    ]
    observations = [
        {
            "name": c["name"],
            "data": rng.poisson(np.sum([s["data"] for s in c["samples"]], axis=0)).astype(float).tolist(),
        }
        for c in specs
    ]
    lumi = {"name": "lumi", "auxdata": [1.0], "sigmas": [0.03], "inits": [1.0], "bounds": [[0.5, 1.5]]}
    return {
        "version": "1.0.0",
        "channels": specs,
        "observations": observations,
        "measurements": [{"name": "main", "config": {"poi": "mu", "parameters": [lumi]}}],
    }
