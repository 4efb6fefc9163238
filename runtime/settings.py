"""Process-wide switches."""

import dataclasses


@dataclasses.dataclass
class Settings:
    tf32: bool = True  # float32 products on a GPU round their inputs to 11 significant bits
    soft_placement: bool = True


settings = Settings()
