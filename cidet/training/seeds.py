"""Seeds as pure functions of what they are for, so that a resumed run draws the same numbers."""

import hashlib

from cidet.io.columns import nfc_form


def derived_seed(*purpose: str | int) -> int:
    digest = hashlib.sha256("\0".join(map(str, purpose)).encode()).digest()
    return int.from_bytes(digest[:8]) >> 1


def carrier_seed(utterance: str, salt: int | None = None) -> int:
    """Without salt, the seed with which a clip is simulated whenever it is scored."""
    name = nfc_form(utterance)
    return derived_seed(name) if salt is None else derived_seed(name, salt)
