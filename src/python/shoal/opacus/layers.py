"""Opacus has this module. Each of its names is an error here that names the replacement."""

from shoal.opacus._left_out import refuse_name

__getattr__ = refuse_name
