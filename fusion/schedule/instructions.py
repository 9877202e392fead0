"""About how many instructions an op takes for each element, as counted in PTX."""

from frontend.ir import Map, Node
from fusion.schedule.body import Step

_SHORT = """cast bitcast sort_key where real imag complex conj neg abs ceil floor round trunc
signbit copysign add sub mul fma minimum maximum eq ne lt le gt ge bitwise_not bitwise_and
bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift logical_right_shift div_fast
exp_fast lane word to_float8_natively"""
_MEDIUM = """div div_zeros div_sparse sqrt exp exp2 expm1 log log2 log10 log1p tanh erf erfc_fast
asinh_fast sigmoid random_bits"""
_REAL = dict.fromkeys(_SHORT.split(), 1) | dict.fromkeys(_MEDIUM.split(), 25)
_REAL |= {"rsqrt": 5, "sigmoid_fast": 5, "lgamma": 300}
_SINE = 100  # which any op that is not listed is taken to be as long as
_COMPLEX_FACTOR = 3


def instructions(value: Node | Step) -> int:
    if not isinstance(value.op, Map):
        return 1
    count = _REAL.get(value.op.name, _SINE)
    return count * _COMPLEX_FACTOR if value.dtype.is_complex else count
