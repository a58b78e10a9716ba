"""Diverts a library's calls to rules while a batch is made, and keeps track of deferred images."""
