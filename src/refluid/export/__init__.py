"""A program as ONNX, as safetensors or as a `torch.nn.Module`."""
