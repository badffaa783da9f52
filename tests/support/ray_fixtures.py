"""One Ray cluster for all the tests that need one. Mark them with `on_ray`, which keeps them in one process."""

import shutil

import pytest
from support.ray_cluster import Cluster, lacking

on_ray = pytest.mark.xdist_group("ray")
_SHARED = pytest.StashKey[Cluster]()


@pytest.fixture
def cluster(request, project, tmp_path, tmp_path_factory):
    """Two nodes that see neither the project nor its store. What an earlier test killed is started again."""
    shared = request.config.stash.get(_SHARED, None)
    if shared is None or shared.head.ended:
        if reason := lacking():
            pytest.skip(reason)
        if shared:
            shared.close()
        request.config.stash[_SHARED] = shared = Cluster(hidden=[tmp_path_factory.getbasetemp()])
        request.config.add_cleanup(shared.close)
    while len(shared.nodes) < 2:
        shared.add_node()
    for mark in shared.board.iterdir():
        shutil.rmtree(mark) if mark.is_dir() else mark.unlink()
    shared.attach(project)
    project.env |= {"BOARD": str(shared.board), "TMPDIR": str(tmp_path)}
    return shared
