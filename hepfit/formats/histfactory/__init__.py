"""HistFactory's XML models, with their ROOT files."""
