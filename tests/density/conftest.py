import pytest


@pytest.fixture
def many(request, device):
    """Enough points for the fast path: 100,000, or as many as the host executor gets through quickly."""
    return 2000 if request.node.get_closest_marker("hostcuda") else 100_000
