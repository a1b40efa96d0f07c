from torch.autograd import Variable
import torch
import torch.nn as nn

class VAE(nn.Module):
    def __init__(self):
        super().__init__()
        self.mu, self.logvar = nn.Linear(6, 3), nn.Linear(6, 3)

    def forward(self, x):
        mu, logvar = self.mu(x), self.logvar(x)
        std = logvar.mul(0.5).exp_()
        eps = Variable(std.data.new(std.size()).normal_())  # noise
        return eps.mul(std).add_(mu), mu

torch.manual_seed(0)
model, inputs = VAE(), (torch.randn(2, 6),)
result = torch.compile(model, fullgraph=True)(*inputs)
