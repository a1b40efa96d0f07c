"""A capture from start to finish, and the public objects that come of it. Works without IPython."""
