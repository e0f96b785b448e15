"""AdaBoost: each member attends to the rows that the earlier ones got wrong."""
