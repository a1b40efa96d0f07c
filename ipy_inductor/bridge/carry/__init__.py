"""Carry a graph to a worker with all of the kernel's state that bears on it. Imports torch."""


class Uncarried(Exception):
    """Something cannot be made the same in a worker. The message is the reason that the report gives."""


class NoRoom(Uncarried):
    """A GPU has too little free memory for a worker's copies."""
