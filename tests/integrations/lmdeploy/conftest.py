import pytest

from pyvlpre.integrations.lmdeploy import install
from tests.integrations.lmdeploy import checkpoints, hosts


@pytest.fixture(scope="module")
def pipelines(tmp_path_factory):
    made = {}

    def get(name, ours=True, **options):
        if (key := (name, ours, *options.items())) not in made:
            folder = checkpoints.write(tmp_path_factory.mktemp("model"), name)
            made[key] = hosts.pipeline(folder, ours, **options)
        install(cache_bytes=0)
        return made[key]

    yield get
    for pipe in made.values():
        pipe.close()
