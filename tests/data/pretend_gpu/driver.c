/* The calls of CUDA's driver that copy memory between processes, played on the host's memory. It is built against CUDA's own
   header, which checks names and types. It serves one process. */
#include <cuda.h>
#include <string.h>
#include <unistd.h>

#define BLOCK (1ull << 32) /* every address lies in an allocation of this size */
#define OPENED (1ull << 60)

int opened, refuses_handles, refuses_opening;
static struct { long process; CUdeviceptr base; } source;

CUresult cuMemGetAddressRange(CUdeviceptr *base, size_t *size, CUdeviceptr address) {
  *base = address - address % BLOCK;
  *size = 2 * BLOCK;
  return CUDA_SUCCESS;
}

CUresult cuIpcGetMemHandle(CUipcMemHandle *handle, CUdeviceptr base) {
  if (refuses_handles || base % BLOCK) return CUDA_ERROR_INVALID_VALUE;
  source.process = getpid();
  source.base = base;
  memcpy(handle->reserved + CU_IPC_HANDLE_SIZE - sizeof source, &source, sizeof source);
  return CUDA_SUCCESS;
}

CUresult cuIpcOpenMemHandle(CUdeviceptr *base, CUipcMemHandle handle, unsigned flags) {
  if (refuses_opening || flags != CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS) return CUDA_ERROR_NOT_SUPPORTED;
  memcpy(&source, handle.reserved + CU_IPC_HANDLE_SIZE - sizeof source, sizeof source);
  *base = OPENED;
  opened++;
  return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoD(CUdeviceptr target, CUdeviceptr from, size_t size) {
  if (!opened || source.process != getpid()) return CUDA_ERROR_INVALID_VALUE;
  memcpy((void *)target, (void *)(from - OPENED + source.base), size);
  return CUDA_SUCCESS;
}

CUresult cuIpcCloseMemHandle(CUdeviceptr base) {
  opened -= base == OPENED;
  return CUDA_SUCCESS;
}
