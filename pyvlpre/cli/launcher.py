"""lmdeploy's command with the hooks in place.

They are installed at the top level, because each worker that lmdeploy spawns imports this module
again, and would otherwise run without them.
"""

import os

from pyvlpre.integrations.lmdeploy import install

install(os.environ["PYVLPRE_SERVE_DEVICE"], int(os.environ["PYVLPRE_SERVE_CACHE_MB"]) << 20)

if __name__ == "__main__":
    from lmdeploy.cli import run

    run()
