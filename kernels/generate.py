#!/usr/bin/env python3
"""Compiles each kernels/*.cu to the PTX beside it, which the binary embeds. It needs no GPU.

pip install -r kernels/requirements.txt
python kernels/generate.py [--check] [SOURCE...]
"""

import argparse
import ctypes
import os
import subprocess
import sys
from importlib import metadata
from pathlib import Path

KERNELS = Path(__file__).resolve().parent
ARCHITECTURES = (75, 80, 86, 89, 90, 100, 120)


def installed(package: str, file: str) -> str:
    """The path of a file in one of the packages that requirements.txt pins."""
    requirements = KERNELS / "requirements.txt"
    try:
        found = metadata.distribution(package)
        if f"{package}=={found.version}" in requirements.read_text().splitlines():
            return str(found.locate_file(file))
    except metadata.PackageNotFoundError:
        pass
    sys.exit(f"{package} is missing or not the pinned version: pip install -r {requirements}")


def load_nvrtc() -> ctypes.CDLL:
    folder = installed("nvidia-cuda-nvrtc-cu12", "nvidia/cuda_nvrtc/lib")
    # NVRTC opens this one by name, and the wheel's folder is not on the loader's path.
    ctypes.CDLL(f"{folder}/libnvrtc-builtins.so.12.0")
    return ctypes.CDLL(f"{folder}/libnvrtc.so.12")


def oldest_architecture(kernel: Path) -> int:
    """A file whose name ends like `_sm80` is loaded only on GPUs of that architecture or later."""
    _, found, number = kernel.stem.rpartition("_sm")
    return int(number) if found else ARCHITECTURES[0]


def compile_to_ptx(nvrtc: ctypes.CDLL, source: Path) -> bytes:
    program = ctypes.c_void_p()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.read_bytes(), source.name.encode(), 0, None, None)

    def fetch(what: str) -> bytes:
        size = ctypes.c_size_t()
        getattr(nvrtc, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
        text = ctypes.create_string_buffer(size.value)
        getattr(nvrtc, f"nvrtcGet{what}")(program, text)
        return text.value

    # The host checks some results bit for bit, so a multiply and an add fuse only where a source says so.
    target = b"--gpu-architecture=compute_%d" % oldest_architecture(source)
    options = [target, b"--fmad=false", b"--include-path=" + bytes(KERNELS)]
    failed = nvrtc.nvrtcCompileProgram(program, len(options), (ctypes.c_char_p * len(options))(*options))
    log = fetch("ProgramLog").decode().strip()
    if failed or log:
        sys.exit(log or f"NVRTC failed on {source.name} with error {failed}")
    return fetch("PTX")


def assemble(ptx: Path) -> None:
    ptxas = installed("nvidia-cuda-nvcc-cu12", "nvidia/cuda_nvcc/bin/ptxas")
    for architecture in ARCHITECTURES[ARCHITECTURES.index(oldest_architecture(ptx)) :]:
        command = [ptxas, f"--gpu-name=sm_{architecture}", "--output-file", os.devnull, str(ptx)]
        if subprocess.run(command, check=False).returncode:
            sys.exit(f"{ptx.name} does not assemble for sm_{architecture}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--check", action="store_true", help="write nothing; fail if PTX is stale or does not assemble")
    parser.add_argument("sources", nargs="*", type=Path, default=sorted(KERNELS.glob("*.cu")))
    arguments = parser.parse_args()
    nvrtc = load_nvrtc()
    for source in arguments.sources:
        ptx, fresh = source.with_suffix(".ptx"), compile_to_ptx(nvrtc, source)
        if ptx.exists() and ptx.read_bytes() == fresh:
            print(f"{ptx.name} is up to date")
        elif arguments.check:
            sys.exit(f"{ptx.name} is not what {source.name} compiles to: run python kernels/generate.py")
        else:
            ptx.write_bytes(fresh)
            print(f"wrote {ptx.name}")
        if arguments.check:
            assemble(ptx)


if __name__ == "__main__":
    main()
