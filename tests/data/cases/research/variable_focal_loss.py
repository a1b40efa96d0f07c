from torch.autograd import Variable
import torch
import torch.nn as nn
import torch.nn.functional as F

class FocalLoss(nn.Module):
    def forward(self, logits, target):
        logpt = F.log_softmax(logits, 1).gather(1, target.view(-1, 1)).view(-1)
        pt = Variable(logpt.data.exp())
        weight = Variable(1 - pt)
        return (-weight ** 2 * logpt).mean()

torch.manual_seed(0)
model, inputs = FocalLoss(), (torch.randn(4, 3, requires_grad=True), torch.tensor([0, 2, 1, 1]))
result = torch.compile(model, fullgraph=True)(*inputs)
