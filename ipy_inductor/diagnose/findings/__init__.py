"""What did not stop the cell but lets the user down: each cause once, with its line."""
