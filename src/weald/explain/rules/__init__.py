"""One tree, spelled out for people: as text, as a Graphviz graph, and for matplotlib to draw."""
