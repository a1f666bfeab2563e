"""The pipelines that pyvlpre replaces, written plainly with their own libraries."""
