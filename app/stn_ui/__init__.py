"""Widgets, and charts as functions from results to a figure."""
