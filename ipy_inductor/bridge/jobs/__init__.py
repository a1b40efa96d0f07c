"""What runs inside a worker. Imports torch."""
