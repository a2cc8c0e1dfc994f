"""A patient's map from a CSV, Excel or YAML file, as a simulator's plain settings."""

import logging
from collections.abc import Mapping
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd
import yaml

from cidet.errors import InputError, did_you_mean
from cidet.io.columns import NO_VALUE, TableForm, parse_numbers, parse_words, refuse_rows
from cidet.io.files import check_file
from cidet.io.text_table import read_fields, read_sheets
from cidet.transforms.implant.maps import Device, ElectrodeError, PatientMap

log = logging.getLogger(__name__)

_MAX_BYTES = 2**20
_LEVELS = ("threshold", "comfort", "true_threshold", "true_comfort")
_REQUIRED = ("electrode", "threshold", "comfort")
_SWITCH = dict.fromkeys(["yes", "y", "on", "true", "1", "active", "enabled"], "yes")
_SWITCH |= dict.fromkeys(["no", "n", "off", "false", "0", "inactive", "disabled"], "no")
_ROUNDING_HZ = 1  # between one band's printed end and the next one's start


def read_map(path: Path, device: Device) -> dict[str, Any]:
    """The settings that the file gives. A map that cannot exist is refused by its row."""
    check_file(path, _MAX_BYTES)
    form = _form(device)
    is_yaml = path.suffix.lower() in (".yaml", ".yml")
    table, delimiter = (_yaml_rows(path, form), ";") if is_yaml else read_fields(path, form)
    table = table.mask(table.isin(NO_VALUE) | table.isna(), "")
    for name in (name for name in table if name not in form.synonyms):
        hint = did_you_mean(name, form.synonyms)
        log.warning("%s: the column '%s' is not used.%s", path, name, hint)

    def numbers(name: str, rows: pd.DataFrame) -> pd.Series:
        refuse_rows(path, rows["electrode"][rows[name] == ""], f"this electrode has no {name}")
        return parse_numbers(path, rows[name], delimiter)

    settings: dict[str, Any] = {}
    for name in (name for name in device.map_settings if name in table and any(table[name])):
        values = numbers(name, table[table[name] != ""])
        refuse_rows(path, table[name][values.index[values != values.iloc[0]]], f"a second {name}")
        settings[name] = _plain(values)[0]

    rows = _switched_on(path, table, numbers("electrode", table), device)
    given = {name for name in rows if any(rows[name])}
    settings["electrodes_off"] = sorted(set(device.numbers.tolist()) - set(rows["number"]))
    for name in (name for name in _LEVELS if name in given or name in _REQUIRED):
        settings[name] = _plain(numbers(name, rows))
    if "place_hz" in given:
        settings["places_hz"] = _plain(numbers("place_hz", rows))
    if device.is_steered and "frequency_hz" in given:
        settings["edges_hz"] = _plain(numbers("frequency_hz", rows))
    if not device.is_steered and given & {"low_hz", "high_hz"}:
        both = rows.reindex(columns=["electrode", "low_hz", "high_hz"], fill_value="")
        low, high = numbers("low_hz", both), numbers("high_hz", both)
        problem = "the band does not begin where the one below it ends"
        refuse_rows(path, rows["low_hz"][(low - high.shift()).abs() > _ROUNDING_HZ], problem)
        settings["edges_hz"] = _plain(low) + _plain(high)[-1:]

    own = {
        key: settings[key] for key in (*_LEVELS, "electrodes_off", "edges_hz") if key in settings
    }
    try:
        PatientMap(device, **own)
    except ElectrodeError as error:
        (line,) = rows.index[rows["number"] == error.number]
        raise InputError(f"{path}, line {line}. {error}") from None
    return settings


def _plain(values: pd.Series) -> list[float]:
    return [int(value) if value.is_integer() else value for value in values.tolist()]


def _switched_on(
    path: Path, table: pd.DataFrame, numbers: pd.Series, device: Device
) -> pd.DataFrame:
    """Those rows, from the apex, with each electrode's `number`."""
    written = table["electrode"]
    problem = f"this implant's electrodes are 1 to {device.electrodes}"
    refuse_rows(path, written[~numbers.isin(device.numbers)], problem)
    refuse_rows(path, written[numbers.duplicated()], "this electrode stood on an earlier line too")
    if missing := sorted(set(device.numbers.tolist()) - set(numbers)):
        log.warning("%s has no row for electrodes %s, so they are switched off.", path, missing)
    rows = table.assign(number=numbers.astype(int))
    if "active" in rows and len(stated := rows["active"][rows["active"] != ""]):
        is_on = parse_words(path, stated, _SWITCH) == "yes"
        if is_on.all():  # a blank may then be a box left unticked
            problem = "write yes or no under active for this electrode"
            refuse_rows(path, written[rows["active"] == ""], problem)
        rows = rows.drop(stated.index[~is_on])
    if len(rows) <= device.is_steered:
        raise InputError(f"{path} has too few electrodes switched on to make a channel.")
    return rows.sort_values("number", ascending=not device.counts_from_base)


def _form(device: Device) -> TableForm:
    def with_units(names: list[str], units: list[str]) -> list[str]:
        endings = ["", *(form.format(unit) for unit in units for form in ("{}", "({})", "[{}]"))]
        return list(map("".join, product(names, endings)))

    levels = {
        "threshold": ["threshold", "thresholdlevel", "t", "tlevel", "thr"],
        "comfort": ["comfort", "comfortlevel", "c", "clevel", "m", "mlevel", "mcl"],
        "true_threshold": ["truethreshold"],
        "true_comfort": ["truecomfort"],
    }
    bands = {
        "low_hz": ["low", "lower", "lf", "lowfrequency", "lowerfrequency"],
        "high_hz": ["high", "upper", "uf", "highfrequency", "upperfrequency"],
    }
    hertz = {"frequency_hz": ["frequency"]} if device.is_steered else bands
    synonyms = {"electrode": ["el", "electrodenumber", "contact"]}
    synonyms |= {name: with_units(each, list(device.units[1:])) for name, each in levels.items()}
    synonyms |= {name: with_units(each, ["hz"]) for name, each in hertz.items()}
    synonyms |= {"place_hz": with_units(["place"], ["hz"]), "active": ["on", "enabled", "status"]}
    synonyms |= {name: [] for name in device.map_settings}
    synonyms["rate"] = with_units(["rate", "stimulationrate", "channelrate"], ["hz", "pps"])
    return _MapForm(_REQUIRED, [], synonyms, {})


class _MapForm(TableForm):
    def is_plausible(self, column: str, field: str) -> bool:
        """An electrode that is switched off needs no levels."""
        return not field or super().is_plausible(column, field)


def _yaml_rows(path: Path, form: TableForm) -> pd.DataFrame:
    """As `read_fields` gives a table. What stands beside `electrodes` holds for every row."""
    try:
        top = _entries(path, yaml.compose(read_sheets(path)[""], yaml.SafeLoader), form)
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path} is not valid YAML: {error}") from None
    listed = top.pop("electrodes", None)
    if not isinstance(listed, yaml.SequenceNode):
        raise InputError(f"{path} needs a list named electrodes, with an entry for each.")
    rows = {}
    for entry in listed.value:
        line, cells = entry.start_mark.line + 1, top | _entries(path, entry, form)
        if line in rows:
            raise InputError(f"{path}, line {line}: give each electrode a line of its own.")
        if nested := [name for name, node in cells.items() if not isinstance(node.value, str)]:
            raise InputError(f"{path}, line {line}: {nested[0]} must be a single value.")
        rows[line] = {name: node.value for name, node in cells.items()}
    table = pd.DataFrame(list(rows.values()), index=list(rows), dtype=object)
    if missing := [name for name in _REQUIRED if name not in table]:
        raise InputError(f"{path}: each entry under electrodes needs its {missing[0]}.")
    return table


def _entries(path: Path, node: yaml.Node | None, form: TableForm) -> dict[str, yaml.Node]:
    where = f"{path}, line {node.start_mark.line + 1 if node else 1}"
    if not isinstance(node, yaml.MappingNode) or any(key.id != "scalar" for key, _ in node.value):
        raise InputError(f"{where}: expected names and their values, such as threshold: 120.")
    names = form.name_columns([key.value for key, _ in node.value])
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(f"{where}: {repeated[0]} is given twice.")
    return {name: value for name, (_, value) in zip(names, node.value, strict=True)}


def merged_settings(
    path: Path, from_file: Mapping[str, Any], given: Mapping[str, Any], defaults: Mapping[str, Any]
) -> dict[str, Any]:
    """The file's settings and the others. Neither silently overrules the other."""
    for name in from_file.keys() & given.keys():
        value = tuple(given[name]) if isinstance(given[name], list) else given[name]
        if value != defaults[name] and given[name] != from_file[name]:
            raise InputError(f"{path} already gives {name}. Change it there, or leave it out here.")
    return {**given, **from_file}
