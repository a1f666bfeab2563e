"""transformers' classes, under the names that the installed version gives them."""

import transformers


def processor_class(name, backend):
    """`backend` is "torchvision" or "pil". None if there is no such class."""
    older = not hasattr(transformers, "CLIPImageProcessorPil")
    suffix = {"torchvision": "Fast" if older else "", "pil": "" if older else "Pil"}[backend]
    return getattr(transformers, name + suffix, None)
