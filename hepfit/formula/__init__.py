"""One tree for formulas, and its lowering to a tape."""
