"""Settings from YAML files, command lines and checkpoints: checking and building from them."""

import functools
import inspect
import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from types import NoneType, UnionType
from typing import (
    Annotated,
    Any,
    Literal,
    Self,
    TypeVar,
    Union,
    get_args,
    get_origin,
    get_type_hints,
)

from annotated_types import Ge, Gt, Interval

from cidet.errors import InputError, did_you_mean

Count = Annotated[int, Gt(0)]
Seed = Annotated[int, Ge(0)]
Positive = Annotated[float, Gt(0)]
NonNegative = Annotated[float, Ge(0)]
Share = Annotated[float, Interval(gt=0, le=1)]

_PATH_SETTINGS = (
    "output_dir",
    "dataset.root",
    "training_root",
    "checkpoint",
    "weights",
    "scores",
    "keys",
    "asv_scores",
    "dev_scores",
    "dev_keys",
    "audio",
    "runs",
    "responses",
    "study",
    "compare",
)
_KINDS = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}
_BOUNDS = {"gt": "above", "ge": "at least", "lt": "below", "le": "at most"}
_BOUNDS |= {"min_length": "of length at least", "max_length": "of length at most"}
_Target = TypeVar("_Target", bound=Callable[..., Any])


@dataclass(frozen=True, eq=False)
class OneOf:
    """`Annotated[str, OneOf(TABLE)]` is a `Literal` of the table's keys."""

    choices: Collection[str]


def checked(target: _Target, group: str = "") -> _Target:
    """Makes a function or a class refuse plain arguments that do not fit their annotations.

    Bounds come from `annotated_types`. Arguments arrive as they were given, and those of other
    types, such as tables and tensors, are not looked at.
    """
    function: Any = vars(target)["__init__"] if isinstance(target, type) else target
    signature = inspect.signature(function)
    kinds = functools.cache(lambda: get_type_hints(function, include_extras=True))

    @functools.wraps(function)
    def checking(*positional: Any, **named: Any) -> Any:
        for name, value in signature.bind(*positional, **named).arguments.items():
            check(f"{group}.{name}" if group else name, value, kinds().get(name))
        return function(*positional, **named)

    if isinstance(target, type):
        target.__init__ = checking  # type: ignore[misc]
        return target
    return checking  # type: ignore[return-value]


def checked_under(group: str) -> Callable[[_Target], _Target]:
    """As `checked`, with messages that name `group.setting`."""
    return functools.partial(checked, group=group)


def check(name: str, value: Any, kind: Any) -> None:
    """Refuse a value that does not fit the annotation `kind`, in words made from it."""
    if type(value) in (bool, NoneType) and type(value) in (kind, *_alternatives(kind)):
        return  # so that most commands never import pydantic
    if get_origin(kind) in (dict, Mapping) and isinstance(value, Mapping):
        for key, each in value.items():
            check(f"{name}.{key}", each, get_args(kind)[1])
        return
    plain = value.tolist() if hasattr(value, "tolist") else value  # from NumPy or PyTorch
    spellings = (list(plain), tuple(plain)) if isinstance(plain, list | tuple) else (plain,)
    if choices := next((m.choices for m in get_args(kind) if isinstance(m, OneOf)), None):
        check_choice(name, value, choices)
    elif (words := _words(kind)) and not any(map(_fits(kind), spellings)):
        hint = did_you_mean(value, get_args(kind) * (get_origin(kind) is Literal))
        raise InputError(f"{name} must be {words}; not {value!r}.{hint}")


def _alternatives(kind: Any) -> tuple[Any, ...]:
    return get_args(kind) if get_origin(kind) in (Union, UnionType) else ()


@functools.cache
def _fits(kind: Any) -> Callable[[Any], bool]:
    from pydantic import ConfigDict, TypeAdapter  # slow to import, and many commands check nothing

    config = ConfigDict(strict=True, allow_inf_nan=False)
    return TypeAdapter(kind, config=config).validator.isinstance_python


def _words(kind: Any) -> str | None:
    """None for a type that is not plain."""
    origin, parts = get_origin(kind), get_args(kind)
    if origin is Literal:
        return f"{'one of ' * (len(parts) > 1)}{', '.join(map(str, parts))}"
    if origin is Annotated:
        given = ((w, getattr(m, key, None)) for m in parts[1:] for key, w in _BOUNDS.items())
        limits = " and ".join(f"{word} {bound:.10g}" for word, bound in given if bound is not None)
        return (base := _words(parts[0])) and f"{base}{', ' * bool(limits)}{limits}"
    if origin in (Union, UnionType, Sequence, list, tuple):
        inner = list(dict.fromkeys(_words(each) for each in parts if each is not ...))
        either = None if None in inner else ", or ".join(map(str, inner))
        return either if origin in (Union, UnionType) else either and f"a list (each {either})"
    return "null" if kind is NoneType else _KINDS.get(kind)


def check_number(
    name: str,
    value: object,
    at_least: float | None = None,
    at_most: float | None = None,
    *,
    above: float | None = None,
    below: float | None = None,
    whole: bool = False,
) -> None:
    """For bounds that depend on other settings."""
    if whole:  # pydantic takes only whole bounds for these
        above, at_most = (bound and math.floor(bound) for bound in (above, at_most))
        at_least, below = (bound and math.ceil(bound) for bound in (at_least, below))
    bounds = Interval(gt=above, ge=at_least, lt=below, le=at_most)
    check(name, value, Annotated[int, bounds] if whole else Annotated[float, bounds])


def check_count(name: str, value: object) -> None:
    check(name, value, Count)


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    if not any(type(value) is type(choice) and value == choice for choice in choices):
        listed, hint = ", ".join(map(str, choices)), did_you_mean(value, choices)
        raise InputError(f"{name} must be one of {listed}; not {value!r}.{hint}")


def check_arguments(
    owner: str, kind: type, names: Iterable[str], fixed: Collection[str] = ()
) -> None:
    """Refuse a setting that the class's constructor does not leave to the user."""
    parameters, names = inspect.signature(kind).parameters, list(names)
    known = [name for name in parameters if name not in fixed]
    if unknown := [name for name in names if name not in known]:
        listed = ", ".join(known) or "none"
        raise InputError(
            f"The {owner} has no setting {unknown[0]!r}.{did_you_mean(unknown[0], known)} "
            f"Its settings are: {listed}."
        )
    for name in known:
        if name not in names and parameters[name].default is inspect.Parameter.empty:
            raise InputError(f"The {owner} needs a value for its setting {name!r}.")


class Configured:
    """Remembers its constructor's arguments, so that an object made in Python can be stored."""

    def __new__(cls, *positional: Any, **named: Any) -> Self:
        made = super().__new__(cls)
        vars(made)["_made_with"] = positional, named
        return made


def arguments_of(made: Configured) -> dict[str, Any]:
    """As plain values, by name."""
    positional, named = vars(made)["_made_with"]
    names = list(inspect.signature(type(made).__init__).parameters)[1:]
    return plain_value(type(made).__name__, dict(zip(names, positional, strict=False)) | named)


def plain_value(name: str, value: Any) -> Any:
    """As a YAML file or a checkpoint can hold it."""
    if isinstance(value, Mapping):
        return {key: plain_value(f"{name}.{key}", each) for key, each in value.items()}
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Sequence) and not isinstance(value, str):
        return [plain_value(name, each) for each in value]
    if not isinstance(value, str | int | float | PurePath | None):
        raise InputError(f"{name} is stored, so it must be a number, text or a list of these.")
    return str(value) if isinstance(value, PurePath) else value


def construct(
    group: str, kinds: Mapping[str, type], settings: Mapping[str, Any], **fixed: Any
) -> Any:
    """Build the class that `name` selects, with the other settings as its arguments."""
    kind, changed = _resolve(group, kinds, settings, fixed)
    return kind(**fixed, **changed)


def label(
    group: str, kinds: Mapping[str, type], settings: Mapping[str, Any], fixed: Collection[str] = ()
) -> str:
    """The name, then whatever differs from the class's defaults: gmt+spread_2."""
    _, changed = _resolve(group, kinds, settings, fixed)
    parts = (f"{key}_{_spelt(key, value)}" for key, value in sorted(changed.items()))
    return "+".join([settings["name"], *parts])


def _resolve(
    group: str, kinds: Mapping[str, type], settings: Mapping[str, Any], fixed: Collection[str]
) -> tuple[type, dict[str, Any]]:
    arguments: dict[str, Any] = {
        k: tuple(v) if isinstance(v, list) else v for k, v in settings.items()
    }
    name = arguments.pop("name", None)
    check_choice(f"The {group}", name, kinds)
    check_arguments(f"{name} {group}", kinds[name], arguments, fixed)
    defaults = inspect.signature(kinds[name]).parameters
    return kinds[name], {k: v for k, v in arguments.items() if v != defaults[k].default}


def _spelt(key: str, value: object) -> str:
    if isinstance(value, tuple):
        return "_".join(_spelt(key, each) for each in value)
    return PurePath(str(value)).name if is_path_setting(key) else str(value).removesuffix(".0")


def is_path_setting(key: str) -> bool:
    return key in _PATH_SETTINGS or key.endswith(("_file", "_folder"))
