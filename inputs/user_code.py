"""The user's own Python files, which hold a study's stages and models."""

import ast
import hashlib
import os
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

from surgtwin.inputs import InputError
from surgtwin.inputs.text import read_text, unknown
from surgtwin.storage_schema.keys import fingerprint

_PREFIX = "surgtwin_user_"


def load(file: Path, name: str) -> Any:
    """Return a class or function of a file. Each version of the file runs once in each process."""
    source = read_text(file)
    module_name = _PREFIX + hashlib.sha256(os.fsencode(file) + source.encode()).hexdigest()[:16]
    if module_name not in sys.modules:
        # Python's own import would leave bytecode in the study, and miss an edit within the same second.
        module = sys.modules[module_name] = ModuleType(module_name)
        module.__file__ = str(file)
        try:
            exec(compile(_parsed(file, source), file, "exec"), vars(module))
        except BaseException as error:
            del sys.modules[module_name]
            if isinstance(error, Exception | SystemExit) and (fault := user_fault(error)):
                raise InputError(fault) from error
            raise
    defined = {each: value for each, value in vars(sys.modules[module_name]).items() if callable(value)}
    if name not in defined:
        raise InputError(f"{file.name}: {unknown('class or function', name, defined)}")
    return defined[name]


def user_fault(error: BaseException) -> str | None:
    """Return an error as a sentence that names the user's line, or None if it came through no such line."""
    places = [
        f"{Path(frame.f_code.co_filename).name}, line {line}"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if str(frame.f_globals.get("__name__")).startswith(_PREFIX)
    ]
    return f"{places[-1]}: {type(error).__name__}: {error}" if places else None


def code_digest(file: Path, name: str) -> str:
    """Digest a class or function, without its file's comments, layout and unused definitions."""
    statements = _parsed(file, read_text(file)).body
    defined = [each for each in statements if isinstance(each, ast.ClassDef | ast.FunctionDef)]
    used = [each for each in statements if each not in defined or getattr(each, "name", "") == name]
    for statement in used:  # It grows.
        names = {node.id for node in ast.walk(statement) if isinstance(node, ast.Name)}
        used += [each for each in defined if each.name in names and each not in used]
    return fingerprint([name, *(ast.unparse(each) for each in statements if each in used)])


def _parsed(file: Path, source: str) -> ast.Module:
    try:
        return ast.parse(source)
    except SyntaxError as error:
        raise InputError(f"{file.name}, line {error.lineno}: {error.msg}.") from None
