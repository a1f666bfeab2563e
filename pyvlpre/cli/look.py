"""The colours and spacing of a preview."""

BACKGROUND, TEXT, LINES = "#202124", "#f1f3f4", "#ffe94a"
GAP = 12
