"""Work out, in a worker, what a failing call of `torch.export.export` needs, and the inputs to prove it on."""
