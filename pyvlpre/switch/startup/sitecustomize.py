"""`pyvlpre exec` puts this folder first on PYTHONPATH, so each Python process runs this file.

It leaves no trace on `sys.path`, and then runs the `sitecustomize` that it has hidden. The process
may be of any version of Python, and need not have pyvlpre.
"""

import os
import sys

_here = os.path.dirname(__file__)  # noqa: PTH120 - pathlib takes long to import
sys.path[:] = [it for it in sys.path if it != _here]

try:
    from pyvlpre.switch import install
except Exception as error:
    sys.stderr.write("pyvlpre does not speed up %s: %s\n" % (sys.executable, error))  # noqa: UP031
else:
    install()

# If there is no other, Python takes the ImportError as usual.
del sys.modules["sitecustomize"]
__import__("sitecustomize")
