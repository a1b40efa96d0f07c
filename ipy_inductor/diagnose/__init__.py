"""From evidence to a failure: its stage, cause, locations and hints. Never imports torch."""
