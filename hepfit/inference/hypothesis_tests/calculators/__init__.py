"""The distributions of test statistics: asymptotic, exact and from toys, and the choice between them."""
