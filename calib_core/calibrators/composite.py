"""What the maps made of other maps share."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

from calib_core.calibrators.base import Calibrator
from calib_core.calibrators.parameters import MAX_NUMBERS, listed
from calib_core.calibrators.platt import Platt
from calib_core.calibrators.sample import Sample
from calib_core.calibrators.temperature import Temperature

Fitter = Callable[[Sample], Calibrator]


class Composite(Calibrator):
    param_names = ("maps",)
    most_maps: ClassVar[int]
    maps: tuple[Calibrator, ...]

    def __init__(self, maps: Sequence[Calibrator]) -> None:
        if not all(isinstance(each, Calibrator) for each in listed("maps", maps, 2, self.most_maps)):
            raise ValueError("each item of maps must be a calibrator")
        if any(each.offsets for each in maps):
            raise ValueError("offsets belong to the whole map, not to one of its maps")
        if any(each.method == self.method for each in maps):
            raise ValueError(f"{self.method} maps cannot be nested")
        self._set(maps=tuple(maps), keeps_ranking=all(each.keeps_ranking for each in maps))
        _check_size(self.size)

    @classmethod
    @abstractmethod
    def fit_with(cls, sample: Sample, fit_member: Fitter) -> Self: ...

    @classmethod
    def fit(cls, sample: Sample) -> Self:
        return cls.fit_with(sample, lambda part: (Platt if part.width == 1 else Temperature).fit(part))

    @classmethod
    def from_params(cls, params: dict[str, Any], parse: Callable[[object], Calibrator]) -> Self:
        maps, size = [], 0
        for each in listed("maps", params["maps"], 2, cls.most_maps):
            maps.append(parse(each))
            size += maps[-1].size
            _check_size(size)
        return cls(maps)

    @property
    def _base_size(self) -> int:
        return sum(each.size + 1 for each in self.maps)


def _check_size(size: int) -> None:
    if size > MAX_NUMBERS:
        raise ValueError(f"a map may hold up to {MAX_NUMBERS} numbers in all")
