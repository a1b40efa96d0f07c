"""Cells that both a test and a benchmark run."""

# On a GPU, every backward runs on a thread of autograd's. On the CPU, one that is nested 60 deep does.
NESTED_BACKWARD = """%%inductor_compile --fresh {options}
import threading, time, torch

def stall(graph):
    print("stalled", flush=True)
    for _ in range(60000):
        time.sleep(0.01)

class Nest(torch.autograd.Function):
    @staticmethod
    def forward(context, x, depth):
        context.depth = depth
        return x.clone()

    @staticmethod
    def backward(context, gradient):
        if context.depth:
            with torch.enable_grad():
                Nest.apply(torch.ones((), requires_grad=True), context.depth - 1).backward()
        else:
            threads.append(threading.current_thread() is threading.main_thread())
            with torch._inductor.config.patch(post_grad_custom_post_pass=stall):
                loss.backward()
        return gradient, None

threads = []
loss = torch.compile(torch.mm)(torch.ones(2, 2, requires_grad=True), torch.ones(2, 2)).sum()
Nest.apply(torch.ones((), requires_grad=True), 62).backward()
"""
