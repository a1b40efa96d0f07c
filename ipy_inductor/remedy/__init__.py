"""Check against eager, minimize, and find workarounds."""
