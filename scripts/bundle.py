"""Puts the codecs and their licences into a wheel: bundle.py CODECS WHEEL OUT

CODECS is a folder from scripts/fetch. This runs on the Python in build/tools.
"""

import json
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from elftools.elf.elffile import ELFFile

_LIBRARIES = {"libjpeg-turbo": "libjpeg.so.8", "libdeflate": "libdeflate.so.0"}
_TOOLS = Path(sys.executable).parent


def tool(name: str, *arguments: object, **environment: str) -> None:
    path = {"PATH": f"{_TOOLS}{os.pathsep}{os.environ['PATH']}"}
    command = [str(it) for it in (_TOOLS / name, *arguments)]
    subprocess.run(command, check=True, env=os.environ | path | environment)


def add_licences(codecs: Path, unpacked: Path) -> None:
    (info,) = unpacked.glob("*.dist-info")
    for package in _LIBRARIES:
        (record,) = codecs.glob(f"conda-meta/{package}-[0-9]*.json")
        origin = Path(json.loads(record.read_text())["extracted_package_dir"])
        shutil.copytree(origin / "info" / "licenses", info / "licenses" / package)
        for further in origin.glob("share/doc/**/README.ijg"):
            shutil.copy(further, info / "licenses" / package)


def exported_by(library: Path) -> list[str]:
    with library.open("rb") as file:
        symbols = ELFFile(file).get_section_by_name(".dynsym").iter_symbols()
        defined = [it.name for it in symbols if isinstance(it["st_shndx"], int)]
    return [it for it in defined if it[:1].isalpha()]  # the others are the linker's


def rename_symbols(codecs: Path, unpacked: Path, libraries: Path) -> None:
    """auditwheel renames only the files. Another libjpeg that a program has loaded globally would
    still take our calls. The renamed copies go to `libraries`."""
    copies = [Path(shutil.copy(codecs / "lib" / it, libraries)) for it in _LIBRARIES.values()]
    names = libraries / "names"
    names.write_text("".join(f"{it} pyvlpre_{it}\n" for own in copies for it in exported_by(own)))
    for binary in (*copies, *unpacked.glob("pyvlpre/*.so")):
        tool("patchelf", "--rename-dynamic-symbols", names, binary)
        tool("patchelf", "--remove-rpath", binary)


def main() -> None:
    codecs, wheel, out = map(Path, sys.argv[1:])
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        tool("wheel", "unpack", "--dest", work / "unpacked", wheel)
        (unpacked,) = (work / "unpacked").iterdir()
        add_licences(codecs, unpacked)
        if sys.platform == "linux":
            rename_symbols(codecs, unpacked, work)
        tool("wheel", "pack", "--dest-dir", work, unpacked)
        (packed,) = work.glob("*.whl")
        if sys.platform == "linux":
            tag = f"--plat=manylinux_2_28_{platform.machine()}"
            tool(
                "auditwheel", "repair", tag, "--only-plat", "-w", out, packed, LD_LIBRARY_PATH=name
            )
        else:  # where each symbol is bound to its own library
            tool("delocate-wheel", "-w", out, packed)


if __name__ == "__main__":
    main()
