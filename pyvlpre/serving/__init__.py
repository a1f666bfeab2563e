"""What any server needs, whichever engine it runs."""
