"""The functions of `pr.nn`. Names, arguments and defaults follow `torch.nn.functional`."""
