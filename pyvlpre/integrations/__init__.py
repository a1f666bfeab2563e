"""Drop-ins for other projects' code. Each imports its host library only when it is used."""

from pyvlpre.integrations import internvl

__all__ = ["internvl"]
