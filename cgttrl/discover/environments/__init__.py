"""The built-in environments: every module here whose name has no leading underscore, in the form of a user's file."""

import pkgutil


def built_in_names() -> list[str]:
    return sorted(module.name for module in pkgutil.iter_modules(__path__) if not module.name.startswith("_"))
