"""Sampling: the compiled sampler for conjugate mixtures, and the choice between it and NUTS."""
