"""Run the user's work again in a worker, compiled and beside eager: what the remedies are built on."""
