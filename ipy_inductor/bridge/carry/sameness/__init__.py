"""Show that a compile in a worker read and did what one in the kernel would, or give the reason for doubt."""
