import torch
import transformers

def make():
    config = transformers.EncodecConfig(hidden_size=32, num_filters=4, upsampling_ratios=[4, 2], codebook_size=64, num_lstm_layers=1, sampling_rate=800, target_bandwidths=[1.5])
    return transformers.EncodecModel(config).eval()

def inputs():
    return (), dict(input_values=torch.randn(2, 1, 64))

torch.manual_seed(0)
model, (args, kwargs) = make(), inputs()
result = torch.compile(model, fullgraph=True)(*args, **kwargs)[0]
