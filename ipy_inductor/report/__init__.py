"""The plain-data record of a capture, and its JSON form."""
