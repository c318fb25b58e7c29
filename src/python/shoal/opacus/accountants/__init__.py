from shoal.opacus._left_out import refuse_name
from shoal.opacus.accountants import utils

__all__ = ["utils"]
__getattr__ = refuse_name
