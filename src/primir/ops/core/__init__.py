"""The primitives: the only ops that a back end has to implement."""
