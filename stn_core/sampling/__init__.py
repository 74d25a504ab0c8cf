"""Noise, devices and engines: (model, image, σ, seed) to votes."""
