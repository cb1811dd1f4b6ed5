"""The C kernels, which pip compiles where there is a compiler for x86. Without them, torch's operations serve."""

from mvp_lightning.backbone.kernels.attention import Keys, Places, attend, can_attend
from mvp_lightning.backbone.kernels.library import are_allowed, are_loaded, can_take, fits, require_first_derivative
from mvp_lightning.backbone.kernels.pointwise import Rounding, Scaled, back_between_products, between_products
from mvp_lightning.backbone.kernels.product import Panels, multiplies_fastest

__all__ = [
    "Keys",
    "Panels",
    "Places",
    "Rounding",
    "Scaled",
    "are_allowed",
    "are_loaded",
    "attend",
    "back_between_products",
    "between_products",
    "can_attend",
    "can_take",
    "fits",
    "multiplies_fastest",
    "require_first_derivative",
]
