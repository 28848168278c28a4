"""The likelihood, its gradient and its curvature."""
