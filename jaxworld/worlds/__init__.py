"""Names and files to a World."""
