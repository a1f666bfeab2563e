"""transformers' own processors, run on our kernels. transformers is imported when it is needed."""
