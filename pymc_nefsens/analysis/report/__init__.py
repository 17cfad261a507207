"""The report: over which priors the results hold, and how each prior compares with the data."""
