"""Sample an evaluation's votes on a Dask cluster."""

import site
import sys
import sysconfig
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import islice
from types import ModuleType
from typing import Any

from stn_core.errors import InputError
from stn_core.evaluation.executors import (
    EngineDescription,
    LocalExecutor,
    ModelSetup,
    Task,
    VotingPlan,
    WindowCounts,
    get_max_window_size,
)
from stn_core.sampling.workers import map_ordered

_VOTES_PER_WINDOW = {"cpu": 50_000, "cuda": 2_000_000}


class DaskExecutor:
    """An `Executor` that sends workers the model and the images, so they need no files."""

    def __init__(self, client: Any, setup: ModelSetup) -> None:
        self._client, self._shape = client, setup.shape
        # The result of a task, unlike scattered data, is recomputed if its worker dies.
        self._model = client.submit(_RemoteModel, _serialize_setup(setup), pure=False)
        self._engine: EngineDescription = client.submit(_describe_engine, self._model).result()

    def describe_engine(self) -> EngineDescription:
        """Describe the base classifier that votes. A worker with another one is an error."""
        return self._engine

    def iter_windows(
        self, tasks: Iterable[Task], plan: VotingPlan
    ) -> Iterator[tuple[list[Task], WindowCounts]]:
        """Yield `tasks` in order with their votes, with several windows queued for each thread."""
        submitted: deque[list[Task]] = deque()

        def submit_window(window: list[Task]) -> Any:
            submitted.append(window)
            arguments = (self._model, self._engine, window, plan)
            return self._client.submit(_sample_window, *arguments, pure=False)

        votes = _VOTES_PER_WINDOW.get(self._engine.device, _VOTES_PER_WINDOW["cpu"])
        size = max(1, min(votes // plan.n, get_max_window_size(self._shape) // 4))
        remaining = iter(tasks)
        windows = iter(lambda: list(islice(remaining, size)), [])
        max_in_flight = 16 + 3 * sum(self._client.nthreads().values())
        result: WindowCounts
        for result in map_ordered(submit_window, windows, max_in_flight):
            yield submitted.popleft(), result


@contextmanager
def connect_executor(scheduler: str, setup: ModelSetup) -> Iterator[DaskExecutor]:
    """Connect to a Dask scheduler and send it the model.

    Args:
        scheduler: The scheduler's address, such as tcp://HOST:8786.
        setup: The model and how to run it.

    Yields:
        The executor. The connection closes on exit.
    """
    try:
        from distributed import Client
    except ImportError:
        raise InputError(
            'scheduler needs Dask. In the checkout, run: pip install ".[cluster]"'
        ) from None
    try:
        client = Client(scheduler, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {scheduler}: {error}") from None
    with client:
        yield DaskExecutor(client, setup)


class _RemoteModel:
    """A serialized `ModelSetup` that each worker loads once, on first use."""

    def __init__(self, payload: bytes) -> None:
        self._payload = payload

    def __reduce__(self) -> tuple[type, tuple[bytes]]:
        return _RemoteModel, (self._payload,)

    @cached_property
    def executor(self) -> LocalExecutor:
        import cloudpickle

        try:
            return LocalExecutor(cloudpickle.loads(self._payload))
        except ImportError as error:
            raise InputError(
                f"The model imports {error.name!r}, which a Dask worker lacks. Install it there."
            ) from None


def _serialize_setup(setup: ModelSetup) -> bytes:
    """Pickle `setup` with the code of the user's own modules, such as a model factory's."""
    import cloudpickle

    registered = cloudpickle.list_registry_pickle_by_value()
    modules = [module for module in _list_user_modules() if module.__name__ not in registered]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        return bytes(cloudpickle.dumps(setup))
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


def _list_user_modules() -> list[ModuleType]:
    """List the imported modules outside the standard library, site-packages and this package."""
    installed = (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())
    return [
        module
        for name, module in sys.modules.copy().items()
        if type(module) is ModuleType
        and module.__name__ == name
        and name.partition(".")[0] != "stn_core"
        and (path := vars(module).get("__file__"))
        and not path.startswith(installed)
    ]


def _describe_engine(model: _RemoteModel) -> EngineDescription:
    return model.executor.describe_engine()


def _sample_window(
    model: _RemoteModel, expected: EngineDescription, tasks: list[Task], plan: VotingPlan
) -> WindowCounts:
    if (actual := _describe_engine(model)) != expected:
        raise InputError(
            f"Expected every worker to vote with {expected}, got {actual}. "
            "Set precision and device to values that all workers support."
        )
    return model.executor.sample_window(tasks, plan)
