"""Pictures in Matplotlib. Each draws on the axes that it is given, for `ds.plots` or a report."""
