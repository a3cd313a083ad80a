"""What the adapters of agent frameworks share."""

import importlib.metadata

from handoffs.core.errors import UsageError, how_to_install


def require(extra: str, versions: dict[str, str]) -> None:
    """Refuse to load an adapter unless each package is there, in the minor version that we test.

    In another version a hook could be bypassed, and calls would go unrecorded.
    """
    for package, tested in versions.items():
        try:
            installed = importlib.metadata.version(package)
        except importlib.metadata.PackageNotFoundError:
            raise UsageError(f"This adapter needs {package}. {how_to_install(extra)}") from None
        if not installed.startswith(f"{tested}."):
            raise UsageError(
                f"This adapter works with {package} {tested}, and {installed} is installed. "
                f"{how_to_install(extra)}"
            )
