"""Pictures of models. matplotlib is imported only once one is drawn."""
