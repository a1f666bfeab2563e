"""Media as it comes in the real world."""
