"""Named settings: the default, a quick trial, and the 15 cases of the paper's Table 1."""

from dataclasses import replace
from pathlib import Path

from mcaurora_jax.errors import suggestion
from mcaurora_jax.experiment.settings import Settings

_HAND = Settings(descriptors="hand", published_features=True, placement="shared")

PRESETS = {
    "default": Settings(),
    "quick": Settings(evaluations=40_000, initial_population=2000, period=750, epochs=50, depot_size=12_000),
    "hardcoded-4": _HAND,
    "hardcoded-4-ns": replace(_HAND, placement="turn"),
    "pt-reco-4": Settings(placement="shared", transform="range", online=False),
    "reco-4": Settings(placement="shared", transform="range"),
    "qt-reco-4": Settings(placement="shared"),
    "qt-reco-4-ns": Settings(),
    "hardcoded-1": replace(_HAND, grids=((50, 50),)),
    "qt-reco-1": Settings(grids=((50, 50),)),
    "qt-reco-6-ns": Settings(grids=((20, 20),) * 5 + ((20, 25),)),
    "qt-reco-9-ns": Settings(grids=((17, 16),) * 8 + ((18, 18),)),
    "qt-reco-25-ns": Settings(grids=((10, 10),) * 25),
    "qt-outputs-4-ns": Settings(diversity="outputs"),
    "qt-covmin-4-ns": Settings(diversity="covmin"),
    "qt-covmax-4-ns": Settings(diversity="covmax"),
    "qt-cmd-4-ns": Settings(diversity="cmd"),
}


def preset_settings(name: str) -> Settings:
    if name not in PRESETS:
        raise ValueError(
            f"unknown preset {name!r}{suggestion(name, PRESETS) or '; `mcaurora presets` lists them'}"
        )
    return PRESETS[name]


def source_settings(source: str | Path) -> Settings:
    """The settings of a preset, or of a TOML file, which changes the default."""
    if Path(source).suffix.lower() == ".toml":
        return PRESETS["default"].changed_by_file(Path(source))
    return preset_settings(str(source))
