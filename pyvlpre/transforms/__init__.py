"""Pipelines of torchvision's transforms, such as those that timm and open_clip build.

Each step's own code runs, and draws its own random numbers, but on stand-ins for the pictures.
"""
