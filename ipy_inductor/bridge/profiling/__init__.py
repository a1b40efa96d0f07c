"""In a worker: time the steady work of a subject, eager against compiled, and each kernel of it."""
