"""The deep grower: one thread grows a whole tree, looking at the rows of each node afresh."""
