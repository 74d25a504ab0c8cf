"""`stn models`"""

from rich.console import Console
from rich.table import Table


def list_models() -> None:
    """List the pretrained models, with their input size, training noise and accuracy."""
    from stn_core.models.card import read_card, shipped_models

    table = Table("Model", "Input", "Trained for", "Clean", "σ = 0.5", box=None)
    for card in map(read_card, shipped_models()):
        max_sigma, accuracy = card.sigma_range[1], card.accuracy
        table.add_row(
            card.name,
            "×".join(map(str, card.input_shape)),
            f"{card.noise.title()} σ ≤ {max_sigma:g}" if max_sigma else "no noise",
            *([f"{accuracy.clean:.1%}", f"{accuracy.noisy[0.5]:.1%}"] if accuracy else []),
        )
    Console().print(table)
    print("\nTest accuracy of the base classifier: without noise, and on one noisy draw.")
