"""This server's votes per second for the models behind records, measured once per architecture."""

from collections.abc import Iterable

from stn_core.evaluation.throughput import get_architecture_key
from stn_ui import resources
from stn_ui.custom_records import RecordSet

_RATES_BY_ARCHITECTURE: dict[object, float] = {}


def get_known_throughput(record_sets: Iterable[RecordSet]) -> dict[str, float]:
    """Return votes per second by run name, where already measured. This loads no network."""
    return {
        each.runs[0].model: _RATES_BY_ARCHITECTURE[key]
        for each in record_sets
        if each.model and (key := _get_key(each.model)) in _RATES_BY_ARCHITECTURE
    }


def list_untimed_sets(record_sets: Iterable[RecordSet]) -> list[RecordSet]:
    """Return those of `record_sets` whose model this server has, and has not yet timed."""
    return [each for each in record_sets if each.model and not get_known_throughput([each])]


def measure_throughput(record_sets: Iterable[RecordSet]) -> None:
    """Load and time one network for each architecture of `record_sets` that is not yet known."""
    for each in record_sets:
        if each.model and (key := _get_key(each.model)) not in _RATES_BY_ARCHITECTURE:
            _RATES_BY_ARCHITECTURE[key] = resources.get_throughput(each.model)


def _get_key(model: str) -> object:
    return get_architecture_key(resources.get_card(model))
