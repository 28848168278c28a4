"""Seeded random datacards, with awkward names, empty and negative bins, and every kind of line."""

import gzip
import random
from pathlib import Path

import hist
import numpy as np
import uproot

CHANNELS = ["sr", "cr_1", "SR", "bin", "mu", "r_a"]
SIGNALS = ["ggH", "s_125", "r1"]
BACKGROUNDS = ["tt", "data", "Up", "b_j", "fake2"]
NUISANCES = ["lumi", "Lumi", "jes", "jesUp", "mu", "alpha", "x", "e", "pi2", "2017_eff", "CMS_b", "gamma", "k_1"]


class Card:
    """One card. The `kinds` of nuisances are shared by the cards of a list, so that one name means one thing in all."""

    def __init__(self, rng, kinds, label):
        self.rng, self.kinds, self.label = rng, kinds, label
        self.channels = rng.sample(CHANNELS, rng.randint(1, 2))
        self.has_shapes = rng.random() < 0.7
        self.bins = {channel: rng.randint(2, 4) if self.has_shapes else 1 for channel in self.channels}
        self.statistics = [channel for channel in self.channels if self.has_shapes and rng.random() < 0.5]
        signals, backgrounds = rng.sample(SIGNALS, rng.randint(1, 2)), rng.sample(BACKGROUNDS, rng.randint(1, 2))
        self.numbers = {name: -i for i, name in enumerate(signals)} | {"main": 1}
        self.numbers |= {name: i + 2 for i, name in enumerate(backgrounds)}
        self.columns = [(channel, process) for channel in self.channels for process in self.numbers]
        self.histograms, self.rates, self.observed = {}, [], []
        for channel in self.channels:
            self.add_channel(channel)

    def contents(self, process, empty):
        """The main background outweighs the rest, so that no bin's total comes near zero."""
        if process == "main":
            return np.array([0.0 if is_empty else self.rng.uniform(150, 400) for is_empty in empty])
        values = [self.rng.choices([self.rng.uniform(1, 9), 0.0, -0.2], [6, 1, 1])[0] for _ in empty]
        values[0] = self.rng.uniform(2, 9)
        return np.where(empty, 0.0, values)

    def add_channel(self, channel):
        rng = self.rng
        empty = [index > 0 and rng.random() < 0.15 for index in range(self.bins[channel])]
        total = 0
        for process in self.numbers:
            values = self.contents(process, empty).round(3)
            errors = [abs(value) * rng.choice([0.0, 0.05, 0.2, 0.45, 0.8, 1.3]) for value in values]
            errors = np.array(errors) * (rng.choice([0.02, 0.4]) if process == "main" else 1)
            self.histograms[f"{channel}/{process}"] = values, errors**2
            total = total + values
            rates = [f"{values.sum():.4f}", "-1" if self.has_shapes else f"{values.sum():.2f}"]
            if process != "main":
                rates += [rng.choice(["0", "-1.5"])] * (rng.random() < 0.4)
            self.rates.append(rng.choice(rates))
        counts = np.where(empty, 0, np.round(total * np.array([rng.uniform(0.9, 1.1) for _ in empty])))
        self.histograms[f"{channel}/data_obs"] = counts, counts
        self.observed.append("-1" if self.has_shapes and rng.random() < 0.5 else f"{counts.sum():.0f}")

    def line(self, name, kind, entry, where=None):
        entries = [entry() if (where(c) if where else self.rng.random() < 0.5) else "-" for c in self.columns]
        return f"{name} {kind} {' '.join(entries)}"

    def log_normal(self):
        up = f"{self.rng.uniform(1.01, 1.2):.3f}"
        return f"{self.rng.uniform(0.8, 0.99):.3f}/{up}" if self.rng.random() < 0.4 else up

    def shape_line(self, name, kind):
        """A process has morphs of one kind: shapeN for some, by their names' lengths."""
        rng, plain = self.rng, f"theta{name}" if name[0].isdigit() else name
        acts = {c: rng.random() < 0.7 and ("N" in kind) == (len(c[1]) % 2 == 0) for c in self.columns}
        for channel, process in filter(acts.get, self.columns):
            values, _ = self.histograms[f"{channel}/{process}"]
            spread = 0.1 if process == "main" else 0.5
            for side in ("Up", "Down"):
                varied = np.array([value * (1 + rng.uniform(-spread, spread)) for value in values])
                if process != "main" and rng.random() < 0.3:
                    varied[-1] = rng.choice([0.0, 0.7, -0.1]) * bool(self.histograms[f"{channel}/main"][0][-1])
                self.histograms[f"{channel}/{process}_{plain}{side}"] = varied, np.abs(varied)
        return self.line(name, kind, lambda: rng.choice(["1", "1", "0.5", "1.5"]), acts.get)

    def lines_of(self, name):
        rng, kind = self.rng, self.kinds[name]
        minor = rng.choice([column for column in self.columns if column[1] != "main"])
        plain = f"theta{name}" if name[0].isdigit() else name
        if kind.startswith("shape") and self.has_shapes:
            return [self.shape_line(name, kind)]
        if kind == "gmN":
            rate = self.histograms["/".join(minor)][0].sum()
            self.rates[self.columns.index(minor)] = f"{rate:.4f}"
            return [self.line(name, f"gmN {len(name)}", lambda: f"{rate / len(name):.4f}", minor.__eq__)]
        if kind == "gmM":
            return [self.line(name, kind, lambda: "0.15", lambda column: column[1] == "main")]
        if kind == "trG":
            return [self.line(name, kind, lambda: f"{rng.uniform(-0.2, 0.2):.3f}")]
        if kind == "unif":
            return [self.line(name, "unif -0.5 1", lambda: f"{rng.uniform(0.01, 0.2):.3f}")]
        if kind == "lnU":
            return [self.line(name, kind, self.log_normal)]
        if kind == "rateParam":
            return [f"{name} rateParam {rng.choice(['*', minor[0]])} {minor[1]} 1.2 [0,4]"]
        if kind == "param":
            return [f"{name} rateParam * main 1", f"{name} param 1 {'-0.05/+0.15' if len(name) % 2 else '0.1'}"]
        if kind == "formula":
            formula = rng.choice(["(1+0.5*@0*@0)", "exp(@0/4)", "(@0+2)/(4/2)", "TMath::Max(@0,0.2)^2"])
            return [f"{name} extArg 0.8 [-2,2]", f"f_{plain}{self.label} rateParam {' '.join(minor)} {formula} {plain}"]
        if kind == "nofloat":
            return [self.line(f"{name}[nofloat]", "lnN", self.log_normal)]
        twice = kind == "lnN" and not self.label and rng.random() < 0.3
        return [self.line(name, "lnN", self.log_normal) for _ in range(1 + twice)]

    def edits(self):
        """They act on two lines of their own."""
        rng, (channel, process) = self.rng, self.rng.choice(self.columns)
        first, second = f"a{self.label}", f"z{self.label}"
        lines = [self.line(first, "lnN", self.log_normal, bool), self.line(second, "lnN", lambda: "1.1", bool)]
        where = "* *" if self.label else rng.choice([f"{process} {channel}", f"* {channel}", f"({process}|main) *"])
        choices = [
            f"add {where} {first} lnN 1.07 addq",
            f"add {where} {first} lnN 0.9/1.07 overwrite",
            f"add {where} new{self.label} lnN 1.07",
            f"drop {where} {first}",
            f"merge {where} {first} {second}",
            f"split {where} {second} u{self.label} v{self.label} 1.05 0.9",
            f"flip {where} {first} p2n",
            f"rename {where} {first} moved{self.label}",
            f"rename {second} renamed{self.label}",
            f"changepdf {second} {rng.choice(['lnU', 'trG'])}",
            f"freeze {second}",
        ]
        return [*lines, f"nuisance edit {rng.choice(choices)}"]

    def write(self, path):
        rng = self.rng
        lines = [line for name in rng.sample(list(self.kinds), rng.randint(1, 4)) for line in self.lines_of(name)]
        lines += self.edits() if rng.random() < 0.5 else []
        for channel in self.statistics:
            threshold = rng.choice([-1, 0, 10, 10, 50])
            lines.append(f"{channel} autoMCStats {threshold} {rng.randint(0, 1)} {rng.randint(1, 2)}")
        head = ["imax *", "jmax *", "kmax *"]
        if self.has_shapes:
            head.append(f"shapes * * h{self.label}.root $CHANNEL/$PROCESS $CHANNEL/$PROCESS_$SYSTEMATIC")
            write_histograms(path.with_name(f"h{self.label}.root"), self.histograms)
        head += [f"bin {' '.join(self.channels)}", f"observation {' '.join(self.observed)}"]
        head += [f"bin {' '.join(c for c, _ in self.columns)}", f"process {' '.join(p for _, p in self.columns)}"]
        head += [f"process {' '.join(str(self.numbers[p]) for _, p in self.columns)}", f"rate {' '.join(self.rates)}"]
        text = "\n".join([*head, *lines, ""]).encode()
        path.write_bytes(gzip.compress(text) if path.suffix == ".gz" else text)
        return path


def write_histograms(path, histograms):
    with uproot.recreate(path) as file:
        for name, (values, variances) in histograms.items():
            histogram = hist.Hist.new.Reg(len(values), 0, len(values)).Weight()
            histogram[...] = np.transpose([values, variances])
            file[name] = histogram


def write(seed, folder):
    """The paths of one card, or of two that are to be joined."""
    rng, folder = random.Random(seed), Path(folder)
    kinds = ["lnN", "lnN", "lnU", "gmM", "trG", "unif", "rateParam", "param", "formula", "nofloat"]
    kinds += [rng.choice(["shape", "shape1", "shape2"]), "shapeN"] * 4
    names = rng.sample(NUISANCES, 6)
    chosen = {name: rng.choice(kinds) for name in names[1:]} | {names[0]: "gmN"}
    if seed % 5:
        return [Card(rng, chosen, "").write(folder / "card.txt")]
    return [Card(rng, chosen, "1").write(folder / "first.txt"), Card(rng, chosen, "2").write(folder / "second.txt.gz")]
