"""Plots on arviz-plots, for matplotlib, bokeh and plotly."""
