"""The one way from a source to its tensors: open it, `Recipe.plan` it, and `run` the plan."""
