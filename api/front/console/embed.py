#!/usr/bin/env python3
"""Writes the table of api/front/web/console_files.h: embed.py OUTPUT FILE..."""

import hashlib
import sys
from pathlib import Path

TYPES = {
    ".css": "text/css; charset=utf-8",
    ".html": "text/html; charset=utf-8",
    ".js": "text/javascript; charset=utf-8",
    ".svg": "image/svg+xml",
}


def main(output: Path, sources: list[Path]) -> None:
    arrays, rows = [], []
    for index, source in enumerate(sources):
        content, array = source.read_bytes(), f"file_{index}"
        tag = hashlib.sha256(content).hexdigest()[:32]
        arrays.append(f"static const uint8_t {array}[] = {{{','.join(map(str, content))}}};")
        rows.append(
            f'{{"{source.name}", "{TYPES[source.suffix]}", "\\"{tag}\\"",'
            f" {{{array}, sizeof {array}}}}},"
        )
    table = "const struct console_file console_files[] = {", *rows, "{0}};\n"
    output.write_text("\n".join(['#include "api/front/web/console_files.h"', *arrays, *table]))


if __name__ == "__main__":
    main(Path(sys.argv[1]), list(map(Path, sys.argv[2:])))
