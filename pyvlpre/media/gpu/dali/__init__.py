"""Decoding with NVIDIA DALI: NVDEC and nvJPEG on a GPU, its CPU operators otherwise."""
