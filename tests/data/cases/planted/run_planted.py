import torch

def look_up(table, rows):
    picked = table[rows]  # <- culprit
    return picked * 0.16

torch.compile(look_up)(torch.ones(4), torch.tensor([0, 9]))
