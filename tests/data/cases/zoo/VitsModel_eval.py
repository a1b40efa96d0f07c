import torch
import transformers

def make():
    config = transformers.VitsConfig(hidden_size=32, ffn_dim=32, num_hidden_layers=2, num_attention_heads=2, vocab_size=128, flow_size=8, spectrogram_bins=9, upsample_initial_channel=16, prior_encoder_num_flows=1, duration_predictor_num_flows=2, duration_predictor_filter_channels=16, resblock_kernel_sizes=[3], resblock_dilation_sizes=[[1]], upsample_rates=[2], upsample_kernel_sizes=[4])
    return transformers.VitsModel(config).eval()

def inputs():
    return (), dict(input_ids=torch.randint(3, 100, (2, 16)), attention_mask=(torch.arange(16) < torch.tensor([[16], [12]])).long())

torch.manual_seed(0)
model, (args, kwargs) = make(), inputs()
result = torch.compile(model, fullgraph=True)(*args, **kwargs)[0]
