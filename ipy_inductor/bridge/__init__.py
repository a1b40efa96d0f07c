"""The only code that touches torch's internals. Importing this package does not import torch."""
