"""Adversarial attacks on base and smoothed classifiers, and the predictor that scores them."""
