"""A fit with errors of 4,000 bins, 5 samples and 1,000 shape systematics on each, against rabbit.

    python tests/benchmarks/many_systematics.py [PYTHON]

PYTHON has rabbit-fit and tf_keras, if this one does not. hepfit's time takes in packing its model, and rabbit's
leaves out writing and reading its file.
"""

import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

BINS, SAMPLES, SYSTEMATICS = 4000, 5, 1000
KINDS = {"additive": "normal", "log-normal": "log_normal"}


def inputs():
    """The data, the samples, and each systematic's relative change of each sample.

    The additive answers differ a little, as rabbit adds the signal's changes whatever its strength.
    """
    rng, x = np.random.default_rng(1), np.linspace(0, 1, BINS)
    nominal = np.array([200 * rng.uniform(0.5, 1.5) * np.exp(-index * x) for index in range(SAMPLES)])
    nominal[0] = 40 * np.exp(-0.5 * ((x - 0.5) / 0.02) ** 2) + 1
    waves, phases, sizes = rng.uniform(size=(3, SYSTEMATICS, SAMPLES, 1))
    return rng.poisson(nominal.sum(axis=0)).astype(float), nominal, 0.01 * sizes * np.sin(300 * waves * x + 7 * phases)


def by_hepfit(kind):
    import hepfit

    data, nominal, changes = inputs()
    samples = []
    for index, contents in enumerate(nominal):
        modifiers = [hepfit.NormFactor("mu")] if index == 0 else []
        for number, change in enumerate(changes[:, index]):
            if kind == "additive":
                modifiers.append(hepfit.HistoSys(f"s{number}", contents * (1 + change), contents * (1 - change)))
            else:
                sides = contents * (1 + change), contents / (1 + change)
                modifiers.append(hepfit.Morph(f"s{number}", *sides, logarithmic=True, normalised=False))
        samples.append(hepfit.Sample(f"p{index}", contents, modifiers))
    workspace = hepfit.Workspace([hepfit.Channel("ch0", samples, data)])
    hepfit.fit(hepfit.Workspace(data=[3], signal=[1], background=[1]))
    began = time.perf_counter()
    found = hepfit.fit(workspace)["mu"]
    return time.perf_counter() - began, f"{found.value:.4f} +- {found.error:.4f}"


def by_rabbit(kind):
    import hist
    from rabbit import io_tools, tensorwriter

    def histogram(values):
        return hist.Hist(hist.axis.Regular(BINS, 0, 1, name="x", flow=False), data=values)

    data, nominal, changes = inputs()
    writer = tensorwriter.TensorWriter(systematic_type=KINDS[kind])
    writer.add_channel(histogram(data).axes, "ch0")
    writer.add_data(histogram(data), "ch0")
    for index, contents in enumerate(nominal):
        writer.add_process(histogram(contents), f"p{index}", "ch0", signal=index == 0)
        for number, change in enumerate(changes[:, index]):
            writer.add_systematic(histogram(contents * (1 + change)), f"s{number}", f"p{index}", "ch0")
    with tempfile.TemporaryDirectory() as folder:
        writer.write(folder, "input.hdf5")
        program = Path(sys.executable).with_name("rabbit_fit")
        options = ["-t", "0", "--noBinByBinStat", "--allowNegativePOI", "--unblind", "--verbose", "4", "-o", folder]
        done = subprocess.run(
            [program, Path(folder, "input.hdf5"), *options], capture_output=True, text=True, check=True
        )
        found = io_tools.get_fitresult(str(Path(folder, "fitresults.hdf5")))["parms"].get()["p0"]
    (seconds,) = re.findall(r"([\d.]+) seconds for fit", done.stdout + done.stderr)
    print(f"\n{seconds} {found.value:.4f} +- {found.variance**0.5:.4f}")


if __name__ == "__main__" and sys.argv[1:2] == ["--rabbit"]:
    by_rabbit(sys.argv[2])
elif __name__ == "__main__":
    for kind in KINDS:
        ours, answer = by_hepfit(kind)
        print(f"{kind}: hepfit {ours:.2f} s, mu = {answer}", flush=True)
        command = [*(sys.argv[1:] or [sys.executable]), __file__, "--rabbit", kind]
        printed = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
        theirs, answer = printed.splitlines()[-1].split(" ", 1)
        print(f"{kind}: rabbit {theirs} s, mu = {answer}; {float(theirs) / ours:.0f} times", flush=True)
