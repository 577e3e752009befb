"""Neural-network functions, with the names and defaults of `torch.nn.functional`."""

from primir.frontend.namespace import functions_of

globals().update(functions_of("nn"))
