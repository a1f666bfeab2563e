"""Drop-ins for other projects' code. Each imports its host library only when it is used."""

from pyvlpre.integrations import deepseek_vl, internvl, lmdeploy, ray

__all__ = ["deepseek_vl", "internvl", "lmdeploy", "ray"]
