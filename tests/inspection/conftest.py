import pytest

from inspection import kernels
from inspection.holders import FILES
from underwatch._lab import Spec, boot

_OTHERS = [pytest.param(it, marks=pytest.mark.lengthy) for it in ("5.10", "6.12", kernels.NEWEST)]


@pytest.fixture(scope="package", params=["6.1", *_OTHERS])
def any_guest(request):
    """A guest of each kernel. The tests of all modules are run on one before the next boots."""
    spec = {"files": FILES, "documents": 0, "memory_mib": 256, "modules": ["overlay"]}
    with kernels.known(request.param), boot(Spec(kernel=request.param, **spec)) as guest:
        yield guest


@pytest.fixture
def guest(shared_guest):
    """Its RAM is private, as that of most guests is."""
    return shared_guest(files=FILES, documents=0, memory_mib=256, shared_ram=False, vcpus=2)
