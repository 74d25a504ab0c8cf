"""Output on streams that cannot encode all of Unicode, such as a pipe on Windows."""

import codecs
import io
import unicodedata
from typing import TextIO

_ERROR_HANDLER_NAME = "stn_transliterate"
_ASCII_EQUIVALENTS = {
    **{"α": "alpha", "β": "beta", "γ": "gamma", "δ": "delta", "ε": "epsilon"},
    **{"η": "eta", "λ": "lambda", "σ": "sigma", "∞": "inf", "±": "+/-"},
    **{"≤": "<=", "≥": ">=", "≈": "~", "×": "x", "−": "-", "–": "-", "→": "->"},
    **{"“": '"', "”": '"', "‘": "'", "’": "'", "é": "e"},
}


def _transliterate_error(error: UnicodeError) -> tuple[str, int]:
    """Codec error handler: use ASCII equivalents, and backslash escapes where there are none."""
    assert isinstance(error, UnicodeEncodeError)
    # NFKC maps compatibility characters, such as ℓ and subscript digits, to ASCII.
    text = unicodedata.normalize("NFKC", error.object[error.start : error.end])
    text = text.translate(str.maketrans(_ASCII_EQUIVALENTS))
    return text.encode("ascii", "backslashreplace").decode(), error.end


def enable_transliteration(stream: TextIO) -> None:
    """Make `stream` write `sigma` for `σ`, and so on, if its encoding lacks the character.

    The encoding is unchanged, because the process that reads the stream decodes with it.

    Args:
        stream: Standard output or standard error.
    """
    codecs.register_error(_ERROR_HANDLER_NAME, _transliterate_error)
    if isinstance(stream, io.TextIOWrapper):
        stream.reconfigure(errors=_ERROR_HANDLER_NAME)
