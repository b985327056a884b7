"""Teachers trained with DP-SGD: by Opacus's privacy engines, or here. Guide: docs/pytorch.md."""

try:
    from privagg.integrations.opacus.dpsgd import DPSGD
    from privagg.integrations.opacus.engines import teachers_from_engines
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(f"{error.name} isn't installed: install privagg with its opacus extra") from error

__all__ = ["DPSGD", "teachers_from_engines"]
