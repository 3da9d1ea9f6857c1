"""Checking settings against the classes that declare them."""

from collections.abc import Iterable, Mapping
from pkgutil import resolve_name
from typing import Any

from pydantic import ValidationError

from hw_sim.errors import InputError, unknown
from nmcil.config.registry import METHOD_SETTINGS, METHODS, methods
from nmcil.config.settings import Settings, names_in

BUILT_IN: dict[str, type[Settings]] = {
    method: resolve_name(f"nmcil.methods.{path}") for method, path in METHOD_SETTINGS.items()
}
# The arguments that `train`, `learn` and `inspect` take beside the settings
ARGUMENTS = {
    "preset",
    "out",
    "seeds",
    "resume",
    "overwrite",
    "device",
    "quiet",
    "run",
    "update",
    "source",
    "sheet",
    "table",
}


def plug_in_settings(method: str) -> type[Settings]:
    """The class in which a plug-in declares its settings. This imports the plug-in."""
    if method in METHODS:
        return Settings
    declared = getattr(methods.find(method), "settings_class", Settings)
    if not (isinstance(declared, type) and issubclass(declared, Settings)):
        raise InputError(f"The settings_class of the method {method} must be a subclass of nmcil.Settings.")
    for name in declared.model_fields:
        if name in ARGUMENTS or name != name.lower():
            raise InputError(
                f"The method {method} cannot have a setting named {name}. Choose a name in lower case that is "
                "no argument of train, learn or inspect."
            )
    return declared


def setting_names(*plug_ins: type[Settings]) -> set[str]:
    return names_in(*BUILT_IN.values(), *plug_ins)


def check_names(given: Iterable[str], known: set[str]) -> None:
    for name in given:
        if name not in known:
            raise unknown("setting", name, known)


def validate(values: Mapping[str, Any], plug_in: type[Settings] = Settings) -> Settings:
    """Checks the values and adds the defaults.

    A value that no class here declares is kept as it is, so a run opens without the plug-in that made it.
    """
    try:
        checked = plug_in(**values)
        # A plug-in's values take the form in which they are stored.
        values = dict(checked) | checked.model_dump(
            mode="json", include=names_in(plug_in) - names_in(Settings)
        )
        for declared in BUILT_IN.values():
            values = dict(declared(**values))
        return Settings(**values)
    except ValidationError as error:
        raise InputError(_reason(error)) from None


def _reason(error: ValidationError) -> str:
    first = error.errors()[0]
    cause = first.get("ctx", {}).get("error")
    if cause is not None and (isinstance(cause, InputError) or not first["loc"]):
        return str(cause)
    if first["type"] == "missing" and len(first["loc"]) == 1:
        return f"The setting {first['loc'][0]} has no default. Give it a value."
    reason = str(cause or first["msg"]).replace("Input", "it")
    return f"The setting {first['loc'][0]} cannot be {first['input']!r}: {reason}."
