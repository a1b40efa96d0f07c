// Prints the native stack of a fault as library and offset, for addr2line. It cannot be written in Python:
// the faulting thread may be one of OpenMP's, while another holds the GIL.
#include <dlfcn.h>
#include <execinfo.h>
#include <signal.h>
#include <stdio.h>

static void print_stack(int number) {
  void* frames[24];
  const int count = backtrace(frames, 24);
  for (int i = 0; i < count; ++i) {
    Dl_info info;
    if (dladdr(frames[i], &info) && info.dli_fname) {
      // Past this handler, the signal's trampoline and the fault itself, addresses are those after a call.
      const long offset = static_cast<char*>(frames[i]) - static_cast<char*>(info.dli_fbase) - (i > 2);
      dprintf(2, "native frame %s 0x%lx\n", info.dli_fname, offset);
    }
  }
  signal(number, SIG_DFL);
  raise(number);
}

extern "C" void install() {
  void* frame;
  backtrace(&frame, 1);  // loads the unwinder now, which is not safe inside a handler
  const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL};
  for (int number : faults) {
    signal(number, print_stack);
  }
}
