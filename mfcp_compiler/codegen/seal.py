"""A generated module's last line, by which it is known to hold nothing of a user's own."""

from zlib import crc32


def sealed(source: str) -> str:
    return source + _seal(source.encode())


def is_unedited(module: bytes) -> bool:
    above = module[: -len(_seal(b""))]
    return module == above + _seal(above).encode()


def _seal(above: bytes) -> str:
    return f"\n\n# Checksum {crc32(above):08x}: once edited, this file is not replaced unasked.\n"
