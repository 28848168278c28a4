"""What a fit did with its nuisance parameters."""
