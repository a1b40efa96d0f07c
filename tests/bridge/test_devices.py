import pytest
import torch

from ipy_inductor.bridge import devices


@pytest.mark.parametrize(
    "error",
    [
        MemoryError(),
        torch.OutOfMemoryError("any words"),
        RuntimeError("CUDA error: out of memory"),
        RuntimeError("Triton Error [CUDA]: out of memory"),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
        RuntimeError("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED"),
        OSError(12, "Cannot allocate memory"),
    ],
)
def test_a_lack_of_memory_is_known_also_when_it_is_wrapped(error):
    wrapper = RuntimeError("the backend failed")
    wrapper.__cause__ = error
    assert devices.is_out_of_memory(error)
    assert devices.is_out_of_memory(wrapper)


def test_the_hosts_allocator_says_so_in_a_runtime_error():
    with pytest.raises(RuntimeError) as raised:
        torch.empty(1 << 60, dtype=torch.uint8)
    assert devices.is_out_of_memory(raised.value)


@pytest.mark.parametrize(
    "text", ["CUDA error: an illegal memory access was encountered", "out of resource: shared memory"]
)
def test_other_trouble_with_memory_is_no_lack_of_it(text):
    error = RuntimeError(text)
    error.__context__ = MemoryError()
    assert not devices.is_out_of_memory(error)
