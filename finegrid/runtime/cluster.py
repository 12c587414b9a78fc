"""Tasks on a Dask cluster.

What tasks share travels as parcels of pickled bytes. A parcel is itself a task, not scattered
data, so the scheduler can make it again when the worker that held it dies.
"""

import io
import logging
import pickle
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import copy_context
from functools import partial
from importlib import metadata
from typing import Any
from weakref import WeakKeyDictionary

import cloudpickle
import dask
from distributed import Client, Future, KilledWorker
from threadpoolctl import threadpool_limits

from finegrid.runtime.errors import InputError, listing
from finegrid.runtime.messages import recording, repeat
from finegrid.runtime.shared import Shared

log = logging.getLogger(__name__)
CONNECT_SECONDS = 10
# Parcels on the cluster, by key.
Needs = dict[str, Future]


@contextmanager
def connected(given: Client | str) -> Iterator["Cluster"]:
    """A cluster that runs this version of finegrid. Only a client made here is closed here."""
    with ExitStack() as stack:
        client: Client = stack.enter_context(_connect(given)) if isinstance(given, str) else given
        ours, ask = metadata.version("finegrid"), partial(metadata.version, "finegrid")
        found = client.run(ask, on_error="return")
        if others := [address for address, version in found.items() if version != ours]:
            raise InputError(
                f"The Dask workers {listing(others)} do not have finegrid {ours}. Install the "
                "same packages on the scheduler and on every worker."
            )
        yield Cluster(client)


def _connect(address: str) -> Client:
    try:
        return Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler answers at {address!r} ({error}). Start one with `dask scheduler` "
            "and give the address that it prints, or leave the scheduler out to use this machine."
        ) from None


class Cluster:
    """Keeps each `Shared` object on the cluster for as long as it lives here."""

    def __init__(self, client: Client) -> None:
        self.client = client
        self._sent: WeakKeyDictionary[Shared, tuple[str, Needs]] = WeakKeyDictionary()

    def threads(self) -> int:
        """How many tasks can run at once."""
        threads = sum(self.client.nthreads().values())
        if not threads:
            log.warning("The cluster has no workers yet. Tasks wait until one joins.")
        return max(threads, 1)

    @contextmanager
    def pool(self, function: Callable[[Any], Any]) -> Iterator[Callable[[Any], Callable[[], Any]]]:
        """Send a function once. Tasks that are unfinished at the end are cancelled."""
        key, needs = self._send(function)
        unfinished: set[Future] = set()

        def result(future: Future) -> Any:
            try:
                messages, value = pickle.loads(future.result())
            except KilledWorker as error:
                raise OSError(
                    f"One task ended {error.allowed_failures + 1} Dask workers in turn. They "
                    "probably need more memory per thread."
                ) from error
            unfinished.remove(future)
            repeat(messages)
            return value

        def submit(item: Any) -> Callable[[], Any]:
            packed, more = self._pack(item)
            future = self._submit("task", _work, key, packed, *(needs | more).values())
            unfinished.add(future)
            return partial(result, future)

        try:
            yield submit
        finally:
            if unfinished and self.client.status == "running":
                self.client.cancel(list(unfinished))

    def _send(self, value: Any) -> tuple[str, Needs]:
        """The key of a value's parcel, and all the parcels that opening it takes."""
        packed, needs = self._pack(value, inline=value)
        key = uuid.uuid4().hex
        return key, needs | {key: self._submit("parcel", _Parcel, key, packed)}

    def _pack(self, value: Any, inline: Any = None) -> tuple[bytes, Needs]:
        """Pickle a value, with keys in place of the shared objects in it."""
        needs: Needs = {}

        def refer(part: Any) -> str | None:
            if part is inline or not isinstance(part, Shared):
                return None
            if part not in self._sent:
                self._sent[part] = self._send(part)
            key, parcels = self._sent[part]
            needs.update(parcels)
            return key

        file = io.BytesIO()
        pickler = cloudpickle.Pickler(file)
        pickler.persistent_id = refer
        pickler.dump(value)
        return file.getvalue(), needs

    def _submit(self, kind: str, function: Callable[..., Any], *arguments: Any) -> Future:
        key = f"finegrid-{kind}-{uuid.uuid4().hex}"
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 PB"}):
            return self.client.submit(function, *arguments, key=key)


class _Unpacker(pickle.Unpickler):
    def __init__(self, packed: bytes, parcels: dict[str, "_Parcel"]) -> None:
        super().__init__(io.BytesIO(packed))
        self.parcels = parcels

    def persistent_load(self, key: str) -> Any:
        return self.parcels[key].open(self.parcels)


class _Parcel:
    """It is opened once per worker, so what its value reads or works out is kept between tasks."""

    def __init__(self, key: str, packed: bytes) -> None:
        self.key, self.packed = key, packed
        self._lock = threading.Lock()
        self._value: list[Any] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return _Parcel, (self.key, self.packed)

    def __sizeof__(self) -> int:
        return len(self.packed)

    def open(self, parcels: dict[str, "_Parcel"]) -> Any:
        with self._lock:
            if not self._value:
                self._value.append(_Unpacker(self.packed, parcels).load())
                # Only now are the libraries loaded that the value needs.
                threadpool_limits(1)
        return self._value[0]


def _work(function: str, item: bytes, *parcels: _Parcel) -> bytes:
    """On a worker: what one task logged, and its result."""
    by_key = {parcel.key: parcel for parcel in parcels}
    # The client shows the messages.
    with recording(show=lambda _: None) as messages:
        task = by_key[function].open(by_key)
        result = copy_context().run(task, _Unpacker(item, by_key).load())
    return cloudpickle.dumps((messages, result))
