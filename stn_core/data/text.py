"""Decode text files in the encodings that editors and spreadsheets write."""

import codecs
from contextlib import suppress

from stn_core.errors import InputError


def decode_text(content: bytes) -> str:
    """Decode UTF-8, UTF-16 or Windows-1252 text.

    Valid UTF-8 is always read as UTF-8. Statistical detection misreads short names such as "90°".

    Args:
        content: The file's bytes. UTF-16 needs its byte order mark.

    Returns:
        The text, without a byte order mark.

    Raises:
        InputError: If `content` is in none of these encodings.
    """
    is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    for encoding in ["utf-16"] if is_utf16 else ["utf-8-sig", "cp1252"]:
        with suppress(UnicodeDecodeError):
            return content.decode(encoding)
    raise InputError("Expected text in UTF-8, UTF-16 or Windows-1252, got other bytes.")
