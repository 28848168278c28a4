"""Seeded random HistFactory models, with names that are ROOT's or hepfit's own, and empty and negative bins."""

import random
from pathlib import Path

import numpy as np

from oracles.random_cards import write_histograms

SYSTEMATICS = ["Lumi", "lumi", "k", "mu", "alpha_k", "2j", "gamma", "staterror_a", "shape", "pi"]
FACTORS = ["k", "lumi", "shape", "staterror_a", "x", "norm"]
BIN_FACTORS = ["k", "shape", "lumi", "Lumi", "mu", "form", "free", "stat"]


class Model:
    def __init__(self, rng):
        self.rng = rng
        self.systematics = rng.sample(SYSTEMATICS, 3)
        self.factors = rng.sample(FACTORS, 2)
        self.bin_factors = rng.sample(BIN_FACTORS, len(BIN_FACTORS))
        self.histograms, self.used, self.settable = {}, {}, ["Lumi"]
        self.luminosity = rng.choice([1, 1, 1.5])

    def stored(self, name, values, errors=None):
        self.histograms[name] = np.array(values), np.array(values if errors is None else errors) ** 2
        return name.rpartition("/")[2]

    def sample(self, channel, name, empty):
        """The main background outweighs the rest, so that no bin's total comes near zero."""
        rng, prefix = self.rng, f"{channel}/{name}"
        values = [rng.choices([rng.uniform(1, 9), 0.0, -0.3], [6, 1, 1])[0] for _ in empty]
        values = np.where(empty, 0.0, [rng.uniform(150, 400) for _ in empty] if name == "main" else values)
        self.stored(prefix, values, [abs(value) * rng.choice([0.0, 0.02, 0.1]) for value in values])
        parts = ['<NormFactor Name="mu" Val="1" Low="0" High="10"/>'] * (name == "signal") * rng.choice([1, 1, 1, 2])
        for systematic in self.systematics:
            if rng.random() < 0.4:
                self.used[systematic] = self.used.get(systematic, "overall")
                parts.append(f'<OverallSys Name="{systematic}" High="{rng.uniform(1, 1.2):.3f}" Low="0.9"/>')
            if rng.random() < 0.3:
                self.used[systematic] = "histo"
                for side in ("High", "Low"):
                    varied = [value * rng.uniform(0.9, 1.1) or rng.choice([0.0, 2.0]) for value in values]
                    self.stored(f"{prefix}_{systematic}{side}", np.where(empty, 0.0, varied))
                names = " ".join(f'HistoName{side}="{name}_{systematic}{side}"' for side in ("High", "Low"))
                parts.append(f'<HistoSys Name="{systematic}" {names}/>')
        if name != "signal" and rng.random() < 0.5:
            factor = rng.choice([*self.factors, "Lumi", "function"])
            self.settable += [factor] * (factor != "function")
            parts.append(f'<NormFactor Name="{factor}" Val="1.1" Low="0" High="10"/>')
        if rng.random() < 0.6:
            errors = self.stored(f"{prefix}_stat", [rng.choice([0.0, 0.03, 0.1]) for _ in values])
            where = rng.choice(["", f'HistoName="{errors}"', f'HistoName="{errors}" HistoPath=""'])
            parts.append(f'<StatError Activate="True" {where}/>')
        if name != "main" and rng.random() < 0.5:
            errors = self.stored(f"{prefix}_errors", [rng.choice([0.0, 0.05, 0.1]) for _ in values])
            kind = rng.choice(["Poisson", "Gaussian"])
            shape_sys = f'<ShapeSys Name="{{}}" HistoName="{errors}" ConstraintType="{kind}"/>'
            parts.append(rng.choice([shape_sys, '<ShapeFactor Name="{}"/>']).format(self.bin_factors.pop()))
        return f'<Sample Name="{name}" HistoName="{name}">{"".join(parts)}</Sample>'

    def channel(self, name):
        rng = self.rng
        empty = [index > 0 and rng.random() < 0.15 for index in range(rng.randint(1, 3))]
        samples = [
            self.sample(name, sample, empty) for sample in ("signal", "main", rng.choice(["k", "Lumi", "data"]) + "_")
        ]
        self.stored(f"{name}/observed", np.round(self.luminosity * 1.05 * self.histograms[f"{name}/main"][0]))
        config = f'RelErrorThreshold="{rng.choice([0, 0.05])}" ConstraintType="{rng.choice(["Poisson", "Gaussian"])}"'
        return (
            f'<Channel Name="{name}" InputFile="h.root" HistoPath="{name}/"><Data HistoName="observed"/>'
            f"<StatErrorConfig {config}/>{''.join(samples)}</Channel>"
        )

    def top(self, inputs):
        rng = self.rng
        dependents = [f"{self.factors[0]}[1.1,0,10]", f"Lumi[{self.luminosity},0,20]"]
        dependents += [f"alpha_{name}[0,-5,5]" for name in self.used]
        expression = rng.choice(["1+0.1*{0}", "exp(@0/10)", "(4+x[0])/(8/2)"])
        dependent = rng.choice(dependents)
        function = f'Expression="{expression.format(dependent.partition("[")[0])}" Dependents="{dependent}"'
        self.settable += [f"alpha_{name}" for name in self.used] + self.systematics + ["lumi", "gamma_stat_a_bin_0"]
        settings = [f'<ParamSetting Const="True">{rng.choice(self.settable)}</ParamSetting>' for _ in range(2)]
        overall = [name for name, kind in self.used.items() if kind == "overall" and f"_{name}[" not in dependent]
        if overall and rng.random() < 0.3:
            kind = rng.choice(["Uniform", "LogNormal"])
            settings.append(f'<ConstraintTerm Type="{kind}" RelativeUncertainty="0.25">{overall[0]}</ConstraintTerm>')
        return (
            f'<Combination OutputFilePrefix="out"><Function Name="function" {function}/>'
            + "".join(f"<Input>{name}.xml</Input>" for name in inputs)
            + f'<Measurement Name="fit" Lumi="{self.luminosity}" LumiRelErr="0.05"><POI>mu</POI>{"".join(settings)}'
            + "</Measurement></Combination>"
        )


def write(seed, folder):
    """The path of the top file."""
    model, folder = Model(random.Random(seed)), Path(folder)
    channels = ["a", "a_1"][: 1 + seed % 2]
    for name in channels:
        (folder / f"{name}.xml").write_text(model.channel(name))
    (folder / "top.xml").write_text(model.top(channels))
    write_histograms(folder / "h.root", model.histograms)
    return [folder / "top.xml"]
