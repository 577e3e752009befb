"""The float16 conversions that LLVM calls by name on an x86 processor with no instruction for them."""

from primir.kernels.loop_ir import F32, Module, Type

_HALF, _WORD = Type("f", 16), Type("u", 32)
# The bits of a float32: infinity, the least that float16 cannot hold, and float16's least normal number.
_INFINITY, _TOO_LARGE, _LEAST_NORMAL = 0x7F800000, 0x47800000, 0x38800000
_EXPONENT_GAP = 112


def define_half_conversions(module: Module) -> None:
    f = module.define("__extendhfsf2", [_HALF], F32)
    bits = f.parameters[0].bits_as("u").to(_WORD)
    size = (bits & 0x7FFF) << 13
    finite = (size.bits_as("f") * 2.0**_EXPONENT_GAP).bits_as("u")
    f.leave(((size >= 0x7C00 << 13).select(size | _INFINITY, finite) | (bits & 0x8000) << 16).bits_as("f"))

    f = module.define("__truncsfhf2", [F32], _HALF)
    bits = f.parameters[0].bits_as("u")
    size = bits & 0x7FFFFFFF
    normal = (size - (_EXPONENT_GAP << 23) + 0xFFF + ((size >> 13) & 1)) >> 13
    # Adding a half rounds to a multiple of float16's least number, and leaves that in the low bits.
    subnormal = (size.bits_as("f") + 0.5).bits_as("u") & 0x7FF
    beyond = (size > _INFINITY).select(f.constant(0x7E00, _WORD), 0x7C00)
    half = (size >= _TOO_LARGE).select(beyond, (size < _LEAST_NORMAL).select(subnormal, normal))
    f.leave((half | (bits >> 16) & 0x8000).to(Type("u", 16)).bits_as("f"))
