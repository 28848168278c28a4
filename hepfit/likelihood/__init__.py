"""A model packed into arrays, and its compiled likelihood and minimiser."""
