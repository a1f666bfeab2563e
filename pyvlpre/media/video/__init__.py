"""Videos through FFmpeg, and animations through Pillow."""
