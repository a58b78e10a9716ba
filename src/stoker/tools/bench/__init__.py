"""`stoker bench`: both loaders on the same images."""
