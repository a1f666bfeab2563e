"""Image files and PIL images, through Pillow."""
