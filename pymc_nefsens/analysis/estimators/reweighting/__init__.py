"""Estimates under other priors, from the draws in hand."""
