"""Optional dependencies."""

from importlib.util import find_spec


def check_extra(needer: str, extra: str, *modules: str) -> None:
    if not all(map(find_spec, modules)):
        raise ValueError(f'{needer} needs an extra. In the clone, run: pip install ".[{extra}]"')
