"""In a worker: time a kept call, eager against compiled, and each kernel of the compiled one."""
