"""A type's name means one thing throughout the package."""

import ast
import collections
import re

from tests.support.helpers import ROOT


def test_no_two_modules_define_a_type_of_one_name():
    homes = collections.defaultdict(list)
    for path in (ROOT / "pyvlpre").rglob("*.py"):
        for node in ast.parse(path.read_text()).body:
            targets = [getattr(node, "target", None), *getattr(node, "targets", ())]
            names = [getattr(it, "id", "") for it in targets]
            for name in [node.name] if isinstance(node, ast.ClassDef) else names:
                if re.match("[A-Z][a-z]", name):
                    homes[name].append(path.name)
    assert len(homes) > 100
    assert {name: it for name, it in homes.items() if len(it) > 1} == {}
