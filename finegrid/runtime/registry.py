"""Names for plug-ins, imported only when asked for."""

from importlib.metadata import entry_points
from pkgutil import resolve_name
from typing import Generic, TypeVar

from finegrid.runtime.errors import InputError, unknown

T = TypeVar("T")


class Registry(Generic[T]):
    """Classes by name: built in, from an entry-point group, or registered by a script."""

    def __init__(self, what: str, group: str, built_in: dict[str, str]) -> None:
        self.what, self.group = what, group
        self.entries: dict[str, str | type[T]] = dict(built_in)

    def register(self, name: str, plugin: type[T]) -> None:
        self.entries[name] = plugin

    def names(self) -> list[str]:
        for point in entry_points(group=self.group):
            self.entries.setdefault(point.name, point.value)
        return list(self.entries)

    def name_of(self, plugin: type[T]) -> str:
        """The name of a class, or its own name if it is not registered."""
        path = f"{plugin.__module__}:{plugin.__qualname__}"
        names = (name for name, entry in self.entries.items() if entry in (plugin, path))
        return next(names, plugin.__name__)

    def __getitem__(self, name: str) -> type[T]:
        key = name if name in self.entries or name in self.names() else name.strip().lower()
        if key not in self.entries:
            raise InputError(unknown(self.what, name, self.entries))
        entry = self.entries[key]
        return resolve_name(entry) if isinstance(entry, str) else entry
