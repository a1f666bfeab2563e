"""Sources to pixels. Knows no model."""
