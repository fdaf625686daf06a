"""What a run and its workers say to each other: one line of JSON for each message.

    run to worker:  a `Setup`, then one job at a time
    worker to run:  `Ready`; then, for each job, any number of `Compiling`, and its result

Jobs and results are instances of `plain` classes. Tables, predictions and models stay out of the
messages, which only name their files.
"""

from __future__ import annotations

import json
from typing import Any, NamedTuple

from automl._utils.plain import encode, plain
from automl.execution.context import Job, WarmUpJob
from automl.execution.resources import MAX_CACHE_BYTES
from automl.models.serialization import CONTENT_NAME
from automl.plugin_files import PluginFile

#: Raise this when a released worker would misread a message. A new field with a default, or a new
#: kind of job, needs no new version: a worker that meets one reports it as a failure.
VERSION = 1


@plain
class Setup(NamedTuple):
    """The first message to a worker. Its paths are absolute."""

    plugins: tuple[PluginFile, ...]
    #: The folder that holds each shared table in a file named by its key.
    tables: str
    #: The folder of the run's `Artifacts`.
    artifacts: str
    #: The file in which the worker notes what it is doing, and any timeout.
    status_file: str
    threads: int
    #: The limit on what fits may leave cached on their folds.
    cache_bytes: int = MAX_CACHE_BYTES


@plain
class Ready(NamedTuple):
    """A worker's first message."""

    version: int


@plain
class Compiling(NamedTuple):
    """The current job has to compile kernels."""


def to_line(message: Any) -> bytes:
    """Write a message. `automl._utils.plain.decode` reads it."""
    return json.dumps(encode(message), separators=(",", ":")).encode() + b"\n"


def holds(line: bytes, kind: type) -> bool:
    """Whether a message is of this class. Whoever only passes it on need not know the others."""
    return line.startswith(b'{"$":"%s"' % kind.__name__.encode())


def named_files(line: bytes) -> set[str]:
    """The artifacts that a message names, which must travel with it to another machine."""
    return set(CONTENT_NAME.findall(line.decode()))


class Request(NamedTuple):
    """A job as a message, with the little that an executor must know of it."""

    line: bytes
    data_key: str | None
    is_warm_up: bool

    @classmethod
    def of(cls, job: Job) -> Request:
        """Serialise a job."""
        return cls(to_line(job), job.data_key, isinstance(job, WarmUpJob))
