"""One module for each library. Its `patch` raises unless the installed version fits."""
