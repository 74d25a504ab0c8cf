"""The base class of every model that has a card."""

from torch import nn

from stn_core.models.card import Card
from stn_core.models.module_hash import hash_module
from stn_core.validation import Precision


class BaseClassifier(nn.Module):
    """A classifier from NCHW images in [0, 1] to logits, with a card.

    Subclasses override the class attributes to declare what the sampler, the trainer and the
    attacks may do with them. The defaults are safe for any module.

    Attributes:
        card: The model's metadata, set by `attach_card`.
        preferred_precisions: The precisions that `precision="auto"` may choose, fastest first.
            The first one that is fast on the device is used.
        cpu_batch_size: The batch size for one CPU thread, or None to derive it from the input size.
        supports_graph_capture: Whether `forward` has no host-side control flow or synchronization,
            as CUDA graph capture requires.
        has_gradients: Whether autograd can differentiate the logits with respect to the input.
    """

    card: Card
    preferred_precisions: tuple[Precision, ...] = ("float32",)
    cpu_batch_size: int | None = None
    supports_graph_capture: bool = False
    has_gradients: bool = True
    _hash_at_attachment: str | None = None

    @property
    def trainable_module(self) -> nn.Module:
        """The submodule that training updates and that the weights file stores."""
        return self

    def attach_card(self, card: Card) -> None:
        """Record that `card` describes the model's current state.

        Args:
            card: The card to expose as `self.card`.
        """
        self.card = card
        self._hash_at_attachment = hash_module(self)

    def matches_card(self) -> bool:
        """Check that the model is unchanged since `attach_card`.

        Returns:
            False if anything that `hash_module` covers has changed.
        """
        return self._hash_at_attachment == hash_module(self)
