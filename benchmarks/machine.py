"""Makes the processes that a benchmark starts behave as on a processor with AVX2 and no bfloat16."""

import argparse
import os
from pathlib import Path

_LIBRARIES = {"ONEDNN_MAX_CPU_ISA": "AVX2", "ATEN_CPU_CAPABILITY": "avx2", "MKL_ENABLE_INSTRUCTIONS": "AVX2"}
# torch asks the processor itself what it has, so that answer is cut down too, once torch is imported.
_SITE = """
import sys
from importlib.machinery import PathFinder

class WithoutAvx512:
    def find_spec(self, name, path, target=None):
        if name == "torch.cpu":
            spec = PathFinder.find_spec(name, path)
            execute = spec.loader.exec_module

            def cut_down(module):
                execute(module)
                has = module.get_capabilities()
                has = {name: each for name, each in has.items() if not name.startswith(("avx512", "amx"))}
                module.get_capabilities = lambda: has

            spec.loader.exec_module = cut_down
            return spec

sys.meta_path.insert(0, WithoutAvx512())
"""


def add_machine_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--without-bfloat16", action="store_true", help="Hold torch to AVX2.")


def use_machine(options: argparse.Namespace, scratch: Path) -> None:
    if options.without_bfloat16:
        (site := scratch / "avx2").mkdir(exist_ok=True)
        (site / "sitecustomize.py").write_text(_SITE)
        paths = filter(None, [str(site), os.environ.get("PYTHONPATH")])
        os.environ.update(_LIBRARIES, PYTHONPATH=os.pathsep.join(paths))
