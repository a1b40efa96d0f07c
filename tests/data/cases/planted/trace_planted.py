import torch

def slope(angle):
    torch._dynamo.graph_break()  # <- culprit
    return angle.tan()

torch.compile(slope, fullgraph=True)(torch.linspace(0, 1, 8))
