"""`stoker check`: what is wrong or odd about a dataset's files."""
