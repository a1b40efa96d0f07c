"""What a capture collects while torch compiles, in the kernel and in a worker."""
