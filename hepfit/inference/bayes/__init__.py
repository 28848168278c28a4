"""Posteriors: their priors, their chains, and the credible intervals that follow."""
