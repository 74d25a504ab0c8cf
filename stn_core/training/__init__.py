"""One training loop. A recipe is one entry: loss, perturbation, defaults and valid options."""
