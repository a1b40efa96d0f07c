import torch

def faulty(graph):
    raise ValueError("the planted pass gave up")  # <- culprit

with torch._inductor.config.patch(post_grad_custom_post_pass=faulty):
    torch.compile(lambda angle: (angle * 0.12).tan())(torch.linspace(0, 1, 8))
