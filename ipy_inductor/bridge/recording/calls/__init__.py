"""The calls of compiled code that a capture keeps for its remedies."""
