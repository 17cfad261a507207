"""Derivatives of posterior estimates by hyperparameters, and estimates under other priors."""
