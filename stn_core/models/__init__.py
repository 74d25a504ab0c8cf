"""Classifiers, their cards, and their loaders."""
