import pytest

from evdist.cmeans import reading


@pytest.fixture(params=["equations", "kernels"])
def each_path(request):
    """Run a test on the numpy equations, which small input takes, and again on the kernels."""
    with pytest.MonkeyPatch.context() as patch:
        if request.param == "kernels":
            patch.setattr(reading, "SMALL_PRODUCT", -1)
        yield
