"""Keep a replay from doing harm: what it writes is diverted, and what cannot be diverted is refused.

docs/effects.md says what holds where. Importing this does not import torch, whose threads would rule out
a user namespace.
"""

from .confinement import as_first_step, confine, refused, start_over
from .refusal import Refused
from .script import script_command

__all__ = ["Refused", "as_first_step", "confine", "refused", "script_command", "start_over"]
