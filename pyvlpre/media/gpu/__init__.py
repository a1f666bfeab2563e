"""The decoders that can run on a GPU."""
