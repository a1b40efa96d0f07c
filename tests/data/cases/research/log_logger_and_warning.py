import logging
import warnings
import torch
import torch.nn as nn

logger = logging.getLogger(__name__)

class Resize(nn.Module):
    def forward(self, x):
        logger.debug("resizing %s", x.shape)
        if x.shape[-1] % 2:
            warnings.warn("odd width, dropping a column")
            x = x[..., :-1]
        logging.info("resized")
        return x.view(x.shape[0], -1, 2).mean(-1)

torch.manual_seed(0)
model, inputs = Resize(), (torch.randn(2, 5),)
result = torch.compile(model, fullgraph=True)(*inputs)
