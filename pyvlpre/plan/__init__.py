"""The frozen description of work, which families write and back ends execute."""

Size = tuple[int, int]  # width, height
Triple = tuple[float, float, float]
