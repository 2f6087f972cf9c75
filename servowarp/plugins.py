"""Config classes by name: from an entry point group, or registered in this process."""

from functools import cached_property
from importlib import metadata
from typing import Generic, TypeVar

from servowarp.errors import ServowarpError, suggest
from servowarp.settings import Settings

Config = TypeVar("Config", bound=Settings)


class Registry(Generic[Config]):
    """Each class is a subclass of `base`, whose field `key` has its name as the default."""

    def __init__(self, kind: str, group: str, base: type[Config], key: str) -> None:
        self._kind, self._group, self._base, self._key = kind, group, base, key
        self.registered: dict[str, type[Config]] = {}

    @cached_property
    def entry_points(self) -> dict[str, metadata.EntryPoint]:
        return {point.name: point for point in metadata.entry_points(group=self._group)}

    def names(self) -> list[str]:
        return sorted({*self.entry_points, *self.registered})

    def register(self, config: type[Config]) -> type[Config]:
        name = config.model_fields[self._key].default
        if not (name and isinstance(name, str)):
            raise ServowarpError(f'{config.__name__} needs a name: add `{self._key}: str = "my_{self._kind}"` to it')
        if name in self.names() and self.find(name).__qualname__ != config.__qualname__:
            raise ServowarpError(f"the {self._kind} name {name!r} is taken by {self.find(name).__name__}")
        self.registered[name] = config
        return config

    def find(self, name: str) -> type[Config]:
        if name in self.registered:
            return self.registered[name]
        if name not in self.entry_points:
            raise ServowarpError(f"unknown {self._kind} {name!r}; {suggest(name, self.names())}")
        point, who = self.entry_points[name], f"{self._kind} {name!r}"
        try:
            config = point.load()
        except Exception as error:  # another package's fault must name that package
            raise ServowarpError(f"{who} failed to load from {point.value}: {error!r}") from error
        if not (isinstance(config, type) and issubclass(config, self._base)):
            raise ServowarpError(f"{who}: {point.value} is not a subclass of {self._base.__name__}")
        if config.model_fields[self._key].default != name:
            raise ServowarpError(f'{who}: {point.value} must declare `{self._key}: str = "{name}"`')
        return config
