"""Which names say that they hold a secret, and which values look like one."""

from __future__ import annotations

import re

_STRONG = r"password|passwd|passphrase|secret|credential|(?:api|access|auth|private)[_-]?(?:key|token)"
_STRONG_NAME = re.compile(rf"(?:{_STRONG})s?(?![a-z])|^authorization$|(?:^|_)pwd$", re.IGNORECASE)
_SECRET_NAME = re.compile(rf"(?:{_STRONG}|token|key)s?(?![a-z])|_(?:pass|pwd|auth)$", re.IGNORECASE)
_CREDENTIAL = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w.+/=-]{12,}")
_WORD = re.compile(r"[A-Za-z0-9]{16,}")


def is_secret_name(name: str) -> bool:
    return _SECRET_NAME.search(name) is not None


def is_surely_secret(name: str) -> bool:
    """Unlike `pad_token` and `key`, whose values a reader mostly needs."""
    return _STRONG_NAME.search(name) is not None


def is_credential(value: str) -> bool:
    return _CREDENTIAL.fullmatch(value) is not None


def looks_random(value: str) -> bool:
    """Stricter than `is_credential`, which "encoder.layer1.weight" passes."""
    mixed = (word for word in _WORD.findall(value) if sum(map(str.isdigit, word)) >= 2)
    return any(not word.isdigit() for word in mixed)
