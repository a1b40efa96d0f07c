import torch
import transformers

def make():
    config = transformers.DetrConfig(d_model=32, encoder_ffn_dim=32, decoder_ffn_dim=32, encoder_layers=1, decoder_layers=1, encoder_attention_heads=2, decoder_attention_heads=2, num_queries=6, backbone_config=transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], out_features=["stage2"]))
    return transformers.DetrModel(config).train()

def inputs():
    return (), dict(pixel_values=torch.randn(2, 3, 64, 64))

torch.manual_seed(0)
model, (args, kwargs) = make(), inputs()
result = torch.compile(model, fullgraph=True)(*args, **kwargs)[0]
