"""State to frame."""
