"""C programs for lab guests, compiled on the host."""

from collections.abc import Sequence
from pathlib import Path

from underwatch._errors import InputError
from underwatch._lab import cache, tools


def program(
    source: Path | Sequence[Path], flags: Sequence[str] = (), *, musl: bool = False
) -> Path:
    """A static binary, named after its first source. Headers beside a source count as inputs."""
    sources = [source] if isinstance(source, Path) else list(source)
    name = sources[0].stem
    compiler = "musl-gcc" if musl else "gcc"
    headers = sorted({header for path in sources for header in path.parent.glob("*.h")})

    def build(into: Path) -> None:
        try:
            tools.run(compiler, "-O2", "-static", "-pthread", "-o", into / name, *sources, *flags)
        except tools.ToolError as error:
            package = "gcc-multilib" if "-m32" in flags else "musl-dev" if musl else "libc6-dev"
            raise InputError(
                f"cannot compile {sources[0]} (it needs {package} installed): {error}"
            ) from error

    inputs = cache.key(*sources, *headers, compiler, list(flags))
    return cache.entry("programs", f"{name}-{inputs}", build) / name
