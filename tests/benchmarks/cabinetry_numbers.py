"""Print, last, cabinetry's numbers for a pyhf workspace, as `tests/data/cabinetry.json` holds them. Needs jax.

cabinetry gets the covariance from pyhf's own gradients, since Minuit's errors are distorted near bounds. Its yield
errors are differences over one sigma: "secant" is that, and "tangent" the same with the errors shrunk and scaled back.
"""

import json
import sys
from pathlib import Path

import cabinetry
import jax
import numpy as np
import pyhf

import hepfit

SHRINK = 1e-3
MOST_RANKED = 10


def numbers(path):
    pyhf.set_backend("jax")
    model, data = cabinetry.model_utils.model_and_data(json.loads(path.read_text()))
    config, values = model.config, hepfit.fit(hepfit.load(path)).values
    start = [values.get(name, init) for name, init in zip(config.par_names, config.suggested_init(), strict=True)]
    large = {"init_pars": start, "par_bounds": [(-np.inf, np.inf)] * len(start)} if len(start) > MOST_RANKED else {}
    fit = cabinetry.fit.fit(model, data, goodness_of_fit=True, tolerance=1e-3, **large)
    free = np.ix_(*[~np.array(config.suggested_fixed())] * 2)
    gradient = jax.jit(jax.grad(lambda point: -model.logpdf(point, data)[0]))
    steps = 1e-6 * np.eye(len(start))
    hessian = np.array([np.subtract(gradient(fit.bestfit + h), gradient(fit.bestfit - h)) for h in steps]) / 2e-6
    covariance = np.zeros(hessian.shape)
    covariance[free] = np.linalg.inv(hessian[free])
    errors = np.sqrt(covariance.diagonal())
    scales = np.where(errors > 0, errors, 1.0)
    fit = fit._replace(uncertainty=errors, corr_mat=covariance / scales / scales[:, None])
    found = {"p_value": None if np.isnan(fit.goodness_of_fit) else fit.goodness_of_fit, "impacts": {}}
    if len(start) <= MOST_RANKED:
        rank = cabinetry.fit.ranking(model, data, fit_results=fit, tolerance=1e-6)
        shifts = np.transpose([rank.postfit_up, rank.postfit_down, rank.prefit_up, rank.prefit_down]).tolist()
        found["impacts"] = dict(zip(rank.labels, shifts, strict=True))
    pyhf.set_backend("numpy")
    before = fit._replace(
        bestfit=np.array(config.suggested_init()),
        uncertainty=cabinetry.model_utils.prefit_uncertainties(model),
        corr_mat=np.eye(len(start)),
    )
    for stage, result in (("prefit", before), ("postfit", fit)):
        secant, tangent = (
            cabinetry.model_utils.prediction(model, fit_results=result._replace(uncertainty=result.uncertainty * scale))
            for scale in (1.0, SHRINK)
        )
        found[stage] = {}
        for c, channel in enumerate(config.channels[:4]):
            means = np.vstack([secant.model_yields[c], np.sum(secant.model_yields[c], axis=0)])
            found[stage][channel] = {
                sample: {
                    "values": means[s].tolist(),
                    "secant": secant.total_stdev_model_channels[c][s],
                    "tangent": tangent.total_stdev_model_channels[c][s] / SHRINK,
                    "bins": [error / SHRINK for error in tangent.total_stdev_model_bins[c][s]],
                }
                for s, sample in enumerate([*config.samples, "total"])
                if means[s].any()
            }
    return found


if __name__ == "__main__":
    print(json.dumps({Path(path).name: numbers(Path(path)) for path in sys.argv[1:]}))
