"""The same growing and predicting on Dask. Nothing imports this package until a cluster or a collection is met."""
