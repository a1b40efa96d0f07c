"""Copies of the user's objects for a replay: faithful where that can be, and never able to harm the originals."""
