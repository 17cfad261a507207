"""Settings that may replace whole priors, and the table that compares them.

`settings` reads what the user passed. `prior` checks one new prior against the model, with
`support` and, for a prior on a Deterministic, `scale`. `perturbation` joins these up.
"""
