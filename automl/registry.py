"""Finds plugins, and keeps a broken one from stopping the rest."""

from __future__ import annotations

import hashlib
import inspect
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from importlib import import_module, metadata
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

import pluggy

from automl.contract import hooks
from automl.contract.algorithm import CONTRACT_VERSION, Algorithm
from automl.contract.dataset import Dataset
from automl.contract.metric import Metric
from automl.contract.report_writer import ReportWriter
from automl.errors import InputError, unknown_name

Item = TypeVar("Item", Algorithm, Dataset, Metric, ReportWriter)
_DISTRIBUTION = "automl-suite"
_HOOK_NAMES = [name for name in vars(hooks) if name.startswith("automl_")]


@dataclass(frozen=True)
class PluginFile:
    """A plugin with no package. It travels as text, so that it reaches remote workers."""

    path: str
    source: str

    @classmethod
    def read(cls, path: str | Path) -> PluginFile:
        from importlib.util import decode_source

        try:
            return cls(str(path), decode_source(Path(path).read_bytes()))
        except (OSError, SyntaxError, UnicodeError) as error:
            raise InputError(f"Cannot read the plugin file {str(path)!r}: {error}") from None

    def load(self) -> ModuleType:
        import cloudpickle

        module = ModuleType(f"automl_plugin_{Path(self.path).stem.replace('.', '_')}")
        module.__file__ = self.path
        sys.modules[module.__name__] = module
        # A saved model must open where this file is absent.
        cloudpickle.register_pickle_by_value(module)
        exec(compile(self.source, self.path, "exec"), vars(module))
        return module


@dataclass(frozen=True, eq=False)
class Plugin:
    name: str
    package: str
    version: str
    module: Any
    source: str | None = None

    @cached_property
    def fingerprint(self) -> str:
        """Changes whenever the code of the plugin's package does."""
        digest = hashlib.sha256(f"{self.version}{self.source}".encode())
        if self.source is None:
            defining = inspect.getmodule(self.module) or self.module
            top = sys.modules[defining.__name__.partition(".")[0]]
            files = [
                file for root in getattr(top, "__path__", ()) for file in Path(root).rglob("*.py")
            ]
            for file in sorted(files) or [Path(inspect.getfile(top))]:
                digest.update(file.read_bytes())
        return digest.hexdigest()


class Catalogue(Mapping[str, Item]):
    """What the plugins offer through one hook, by name."""

    def __init__(self, kind: str) -> None:
        self.kind = kind
        self.providers: dict[str, Plugin] = {}
        self._items: dict[str, Item] = {}

    def add(self, item: Item, plugin: Plugin) -> None:
        if owner := self.providers.get(item.name):
            raise ValueError(f"the {self.kind} name {item.name!r} is taken by {owner.package}")
        self._items[item.name], self.providers[item.name] = item, plugin

    def find(self, name: str) -> Item:
        """The item of this name, or an error with the nearest names."""
        if name not in self:
            raise unknown_name(self.kind, name, self)
        return self[name]

    def __getitem__(self, name: str) -> Item:
        return self._items[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)


class Registry:
    """The installed plugins, and any plugin files. `problems` names those that did not load."""

    def __init__(self, files: tuple[PluginFile, ...] = ()) -> None:
        self.files = files
        self.problems: list[str] = []
        self._plugins: dict[str, Plugin] = {}
        self._manager = pluggy.PluginManager("automl")
        self._manager.add_hookspecs(hooks)
        own_version = metadata.version(_DISTRIBUTION)
        self._register(
            "metrics", _DISTRIBUTION, own_version, lambda: import_module("automl.search.metrics")
        )
        # Ours come first, so that a name clash never displaces a built-in.
        points = [(point, point.dist) for point in metadata.entry_points(group="automl")]
        named = [(dist.name, dist.version, point) for point, dist in points if dist]
        for package, version, point in sorted(named, key=lambda n: (n[0] != _DISTRIBUTION, n[0])):
            self._register(point.name, package, version, point.load)
        for file in files:
            self._register(Path(file.path).stem, Path(file.path).name, "", file.load, file.source)

    @cached_property
    def algorithms(self) -> Catalogue[Algorithm]:
        return self._collect("automl_algorithms", "algorithm", Algorithm)

    @cached_property
    def datasets(self) -> Catalogue[Dataset]:
        return self._collect("automl_datasets", "dataset", Dataset)

    @cached_property
    def metrics(self) -> Catalogue[Metric]:
        return self._collect("automl_metrics", "metric", Metric)

    @cached_property
    def report_writers(self) -> Catalogue[ReportWriter]:
        return self._collect("automl_report_writers", "report writer", ReportWriter)

    def all_problems(self) -> list[str]:
        """`problems`, once every hook has been called."""
        _ = self.algorithms, self.datasets, self.metrics, self.report_writers
        return self.problems

    def _register(
        self,
        name: str,
        package: str,
        version: str,
        load: Callable[[], Any],
        source: str | None = None,
    ) -> None:
        try:
            plugin = Plugin(name, package, version, load(), source)
            self._manager.register(plugin.module, f"{package}:{name}")
        except (Exception, SystemExit) as error:
            self.problems.append(f"Plugin {name!r} ({package}) failed to load: {error!r}")
            return
        self._plugins[f"{package}:{name}"] = plugin
        callers = self._manager.get_hookcallers(plugin.module) or []
        if not callers:
            self._complain(plugin, "it has no function marked @automl.hookimpl.")
        for caller in callers:
            if not caller.has_spec():
                self._complain(plugin, unknown_name("hook", caller.name, _HOOK_NAMES))

    def _collect(self, hook: str, kind: str, item_type: type[Item]) -> Catalogue[Item]:
        catalogue: Catalogue[Item] = Catalogue(kind)
        for implementation in getattr(self._manager.hook, hook).get_hookimpls():
            if (plugin := self._plugins.get(implementation.plugin_name)) is None:
                continue
            try:
                items = list(implementation.function() or ())
            except (Exception, SystemExit) as error:
                self._complain(plugin, f"{hook}() must return a list, but gave {error!r}.")
                continue
            for item in items:
                try:
                    _check_item(item, item_type)
                    catalogue.add(item, plugin)
                except ValueError as error:
                    self._complain(plugin, f"{error}.")
        return catalogue

    def _complain(self, plugin: Plugin, problem: object) -> None:
        self.problems.append(f"Plugin {plugin.name!r} ({plugin.package}): {problem}")


def _check_item(item: object, item_type: type) -> None:
    if not isinstance(item, item_type):
        raise ValueError(f"a hook gave a {type(item).__name__}, not an automl.{item_type.__name__}")
    if isinstance(item, Algorithm) and item.contract_version != CONTRACT_VERSION:
        raise ValueError(
            f"{item.name!r} needs contract version {item.contract_version}, "
            f"and this automl supports {CONTRACT_VERSION}"
        )


def read_plugin_files(paths: Iterable[str | Path]) -> tuple[PluginFile, ...]:
    return tuple(map(PluginFile.read, paths))


_registries = cache(Registry)


def load_registry(files: tuple[PluginFile, ...] = ()) -> Registry:
    """The registry for these plugin files, made once a process."""
    return _registries(files)
