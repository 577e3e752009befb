"""Writes the loop IR as LLVM's text. Nothing else in primir knows that text."""

from __future__ import annotations

import struct
from typing import Any

from primir.kernels.loop_ir import (
    POINTER,
    Block,
    Branch,
    Cell,
    Function,
    Instruction,
    Loop,
    Module,
    Reg,
    Type,
)
from primir.kernels.target import AVX2, AVX512, Target

_FLOATS = {16: "half", 32: "float", 64: "double"}
# By the operands' kind: float, signed, anything else.
_BINARY = {
    "add": ("fadd", "add", "add"),
    "sub": ("fsub", "sub", "sub"),
    "mul": ("fmul", "mul", "mul"),
    "div": ("fdiv", "sdiv", "udiv"),
    "and": ("", "and", "and"),
    "or": ("", "or", "or"),
    "xor": ("", "xor", "xor"),
    "shl": ("", "shl", "shl"),
    "shr": ("", "ashr", "lshr"),
    "lt": ("fcmp olt", "icmp slt", "icmp ult"),
    "le": ("fcmp ole", "icmp sle", "icmp ule"),
    "eq": ("fcmp oeq", "icmp eq", "icmp eq"),
    "ne": ("fcmp une", "icmp ne", "icmp ne"),
}
_INTRINSICS = {name: name for name in ("fma", "sqrt", "floor", "ceil", "trunc", "copysign")}
_INTRINSICS |= {"abs": "fabs", "round": "roundeven", "min": "smin", "max": "smax"}
_ALIGNMENT = 64


def emit_module(module: Module, target: Target, exported: frozenset[str]) -> str:
    emitter = _Emitter(module, target)
    for function in module.functions.values():
        emitter.function(function, function.name in exported)
    return "\n".join(
        [*emitter.lines, *emitter.declarations.values(), '!0 = !{!"branch_weights", i32 1, i32 2000}']
    )


_spellings: dict[Type | None, str] = {None: "void"}


def _spell(type: Type | None) -> str:
    if type not in _spellings:
        assert type
        scalar = "ptr" if type.kind == "p" else _FLOATS[type.bits] if type.kind == "f" else f"i{type.bits}"
        _spellings[type] = scalar if type.lanes == 1 else f"<{type.lanes} x {scalar}>"
    return _spellings[type]


def _suffix(type: Type) -> str:
    scalar = "p0" if type.kind == "p" else f"{'f' if type.kind == 'f' else 'i'}{type.bits}"
    return scalar if type.lanes == 1 else f"v{type.lanes}{scalar}"


def _literal(number: Any, type: Type) -> str:
    if type.lanes > 1:
        return f"splat ({_spell(type.scalar)} {_literal(number, type.scalar)})"
    if type.kind == "f":
        exact = struct.unpack("f", struct.pack("f", number))[0] if type.bits == 32 else number
        return "0x" + struct.pack(">d", exact).hex()
    if type.kind == "p":
        return "null"
    half = 1 << (type.bits - 1)
    return str(bool(number)).lower() if type.kind == "b" else str((number + half) % (2 * half) - half)


class _Emitter:
    def __init__(self, module: Module, target: Target) -> None:
        self.module, self.target = module, target
        self.lines: list[str] = []
        self.declarations: dict[str | bytes, str] = {}
        self.names: dict[Reg, str] = {}
        self.cells: dict[Cell, str] = {}
        self.count = 0
        self.label = ""

    def function(self, function: Function, exported: bool) -> None:
        self.names = {parameter: self.fresh() for parameter in function.parameters}
        self.cells = {}
        parameters = ", ".join(map(self.typed, function.parameters))
        attributes = 'nounwind "min-legal-vector-width"="512"' + (
            " noinline optnone" if function.quick else ""
        )
        linkage = "" if exported else "internal "
        self.lines.append(
            f"define {linkage}{_spell(function.returns)} @{function.name}({parameters}) {attributes} {{"
        )
        self.start(self.fresh())
        self.block(function.body)
        self.lines += ["unreachable" if function.returns else "ret void", "}"]

    def fresh(self) -> str:
        self.count += 1
        return f"%v{self.count}"

    def start(self, label: str) -> None:
        self.label = label
        self.lines.append(f"{label[1:]}:")

    def name(self, reg: Reg) -> str:
        return self.names.get(reg) or self.names.setdefault(reg, _literal(reg.constant, reg.type))

    def typed(self, reg: Reg) -> str:
        return f"{_spell(reg.type)} {self.name(reg)}"

    def assign(self, text: str) -> str:
        name = self.fresh()
        self.lines.append(f"{name} = {text}")
        return name

    def block(self, block: Block) -> None:
        for statement in block.statements:
            if isinstance(statement, Instruction):
                name = self.instruction(*statement)
                if statement.result is not None:
                    self.names[statement.result] = name
            elif isinstance(statement, Loop):
                self.loop(*statement)
            else:
                self.branch(statement)

    def loop(self, header: Block, condition: Reg, body: Block) -> None:
        """Each cell that the loop changes gets a phi, which is written once the body is known."""
        top, inside, after, before = self.fresh(), self.fresh(), self.fresh(), self.label
        changed = {cell: (self.fresh(), self.cells[cell]) for cell in {**header.assigned, **body.assigned}}
        self.lines.append(f"br label {top}")
        self.start(top)
        first_phi = len(self.lines)
        self.lines += [""] * len(changed)
        self.cells.update({cell: phi for cell, (phi, _) in changed.items()})
        self.block(header)
        on_exit = {cell: self.cells[cell] for cell in changed}
        self.lines.append(f"br {self.typed(condition)}, label {inside}, label {after}")
        self.start(inside)
        self.block(body)
        self.lines.append(f"br label {top}")
        for position, (cell, (phi, initial)) in enumerate(changed.items(), first_phi):
            self.lines[position] = (
                f"{phi} = phi {_spell(cell.type)} [{initial}, {before}], [{self.cells[cell]}, {self.label}]"
            )
        self.cells.update(on_exit)
        self.start(after)

    def branch(self, branch: Branch) -> None:
        labels, after = (self.fresh(), self.fresh()), self.fresh()
        before = {cell: self.cells[cell] for cell in {**branch.then.assigned, **branch.otherwise.assigned}}
        weights = ", !prof !0" if branch.rare else ""
        self.lines.append(f"br {self.typed(branch.condition)}, label {labels[0]}, label {labels[1]}{weights}")
        arrivals = []
        for label, block in zip(labels, (branch.then, branch.otherwise)):
            self.cells.update(before)
            self.start(label)
            self.block(block)
            self.lines.append(f"br label {after}")
            arrivals.append({cell: f"[{self.cells[cell]}, {self.label}]" for cell in before})
        self.start(after)
        for cell in before:
            self.cells[cell] = self.assign(
                f"phi {_spell(cell.type)} {arrivals[0][cell]}, {arrivals[1][cell]}"
            )

    def instruction(self, op: str, result: Any, args: tuple[Reg, ...], detail: Any) -> str:
        if op in _BINARY:
            kind = args[0].type.kind
            spelling = _BINARY[op][0 if kind == "f" else 1 if kind == "i" else 2]
            return self.assign(f"{spelling} {self.typed(args[0])}, {self.name(args[1])}")
        if op in _INTRINSICS:
            return self.invoke(
                f"llvm.{_INTRINSICS[op]}.{_suffix(result.type)}", result.type, *map(self.typed, args)
            )
        return getattr(self, f"_{op}")(None if result is None else result.type, *args, detail=detail)

    def invoke(self, callee: str, returns: Type | None, *args: str) -> str:
        """`args` are typed, as in `i64 %v1`."""
        if callee not in self.declarations and callee not in self.module.functions and callee[0] != "%":
            types = (arg[: arg.index(">") + 1] if arg[0] == "<" else arg.partition(" ")[0] for arg in args)
            self.declarations[callee] = f"declare {_spell(returns)} @{callee}({', '.join(types)})"
        text = f"call {_spell(returns)} {'' if callee[0] == '%' else '@'}{callee}({', '.join(args)})"
        if returns is None:
            self.lines.append(text)
            return ""
        return self.assign(text)

    def _get(self, type: Type, detail: Cell) -> str:
        return self.cells[detail]

    def _set(self, type: None, value: Reg, detail: Cell) -> None:
        self.cells[detail] = self.name(value)

    def _neg(self, type: Type, x: Reg, detail: None) -> str:
        return self.assign(f"fneg {self.typed(x)}")

    def _select(self, type: Type, *args: Reg, detail: None) -> str:
        return self.assign(f"select {', '.join(map(self.typed, args))}")

    def _bitcast(self, type: Type, x: Reg, detail: None) -> str:
        same = _spell(type) == _spell(x.type)
        return self.name(x) if same else self.assign(f"bitcast {self.typed(x)} to {_spell(type)}")

    def _convert(self, type: Type, x: Reg, detail: None) -> str:
        source = x.type
        if source.kind == "f" and type.kind != "f":
            return self.saturate(x, type)
        if "p" in (source.kind, type.kind):
            spelling = "ptrtoint" if source.kind == "p" else "inttoptr"
        elif type.kind == "f":
            widens = "fpext" if type.bits > source.bits else "fptrunc"
            spelling = widens if source.kind == "f" else "sitofp" if source.kind == "i" else "uitofp"
        elif type.bits == source.bits:
            return self.name(x)
        else:
            spelling = "trunc" if type.bits < source.bits else "sext" if source.kind == "i" else "zext"
        return self.assign(f"{spelling} {self.typed(x)} to {_spell(type)}")

    def saturate(self, x: Reg, type: Type) -> str:
        """LLVM has an intrinsic for this, which x86 runs lane by lane."""
        low, high = (-(1 << type.bits - 1), 1 << type.bits - 1) if type.kind == "i" else (0, 1 << type.bits)
        integer, flags = _spell(type), _spell(type.like("b", 1))
        result = self.assign(f"fpto{'s' if type.kind == 'i' else 'u'}i {self.typed(x)} to {integer}")
        for test, bound, value in (("oge", high, high - 1), ("ole", low, low), ("uno", 0, 0)):
            beyond = self.assign(f"fcmp {test} {self.typed(x)}, {_literal(float(bound), x.type)}")
            result = self.assign(
                f"select {flags} {beyond}, {integer} {_literal(value, type)}, {integer} {result}"
            )
        return result

    def _splat(self, type: Type, x: Reg, detail: None) -> str:
        return self.repeat(self.typed(x), type)

    def repeat(self, scalar: str, type: Type) -> str:
        vector = _spell(type)
        first = self.assign(f"insertelement {vector} poison, {scalar}, i64 0")
        return self.assign(
            f"shufflevector {vector} {first}, {vector} poison, <{type.lanes} x i32> zeroinitializer"
        )

    def _shuffle(self, type: Type, a: Reg, b: Reg, detail: tuple[int, ...]) -> str:
        if type.lanes == 1:
            return self.assign(f"extractelement {self.typed(a)}, i64 {detail[0]}")
        picks = ", ".join(f"i32 {pick}" for pick in detail)
        return self.assign(f"shufflevector {self.typed(a)}, {self.typed(b)}, <{type.lanes} x i32> <{picks}>")

    def _look_up(self, type: Type, index: Reg, detail: tuple[float, ...]) -> str:
        lanes = self.target.vector_bytes // 4
        if self.target not in (AVX512, AVX2) or not 1 < type.lanes <= lanes:
            table = self._address(type, struct.pack("16f", *detail))
            number = self.assign(f"and {self.typed(index)}, {_literal(15, index.type)}")
            place = self.assign(f"getelementptr float, ptr {table}, {_spell(index.type)} {number}")
            return self._load(type, self.named(place, index, POINTER.vector(type.lanes)), detail=None)
        full, picks = type.vector(lanes), self.typed(self.resized(index, lanes))
        permute = "llvm.x86.avx512.permvar.sf.512" if self.target is AVX512 else "llvm.x86.avx2.permps"
        found = []
        for start in range(0, 16, lanes):
            row = ", ".join(f"float {_literal(c, type.scalar)}" for c in detail[start : start + lanes])
            found.append(self.invoke(permute, full, f"{_spell(full)} <{row}>", picks))
        if self.target is AVX2:
            sign = self.assign(f"shl {picks}, splat (i32 28)")
            upper = self.assign(f"icmp slt <8 x i32> {sign}, zeroinitializer")
            found = [self.assign(f"select <8 x i1> {upper}, <8 x float> {found[1]}, <8 x float> {found[0]}")]
        return self.name(self.resized(self.named(found[0], index, full), type.lanes))

    def _lane_numbers(self, type: Type, detail: None) -> str:
        return f"<{', '.join(f'i{type.bits} {lane}' for lane in range(type.lanes))}>"

    def _first_lanes(self, type: Type, count: Reg, detail: None) -> str:
        if self.target.cheap_masks and type.lanes < 64:
            bits = self.assign(f"xor i64 {self.assign(f'shl i64 -1, {self.name(count)}')}, -1")
            return self.assign(
                f"bitcast i{type.lanes} {self.assign(f'trunc i64 {bits} to i{type.lanes}')} to {_spell(type)}"
            )
        numbers = type.like("i", 32)
        limit = self.repeat(f"i32 {self.assign(f'trunc {self.typed(count)} to i32')}", numbers)
        return self.assign(f"icmp sgt {_spell(numbers)} {limit}, {self._lane_numbers(numbers, None)}")

    def _any(self, type: Type, mask: Reg, detail: None) -> str:
        return self.invoke(f"llvm.vector.reduce.or.{_suffix(mask.type)}", type, self.typed(mask))

    def _scale(self, type: Type, x: Reg, n: Reg, detail: None) -> str:
        """`x * 2**n` for a whole float n, rounded once."""
        if self.target is AVX512 and type.bits * type.lanes == 512:
            name = f"llvm.x86.avx512.mask.scalef.p{'s' if type.bits == 32 else 'd'}.512"
            return self.invoke(
                name, type, self.typed(x), self.typed(n), self.typed(x), f"i{type.lanes} -1", "i32 4"
            )
        # In two halves, each of which is a normal number.
        floats, whole = _spell(type), type.like("i")
        mantissa, bias = (23, 127) if type.bits == 32 else (52, 1023)
        shifted = self.assign(f"fadd {self.typed(n)}, {_literal(1.5 * 2**mantissa + 2 * bias, type)}")
        bits = self.assign(f"bitcast {floats} {shifted} to {_spell(whole)}")
        half = self.assign(f"lshr {_spell(whole)} {bits}, {_literal(1, whole)}")
        result = self.name(x)
        for part in (half, self.assign(f"sub {_spell(whole)} {bits}, {half}")):
            moved = self.assign(f"shl {_spell(whole)} {part}, {_literal(mantissa, whole)}")
            result = self.assign(
                f"fmul {floats} {result}, {self.assign(f'bitcast {_spell(whole)} {moved} to {floats}')}"
            )
        return result

    def _address(self, type: Type, detail: str | bytes) -> str:
        if isinstance(detail, str):
            if detail not in self.module.functions:
                self.declarations.setdefault(detail, f"@{detail} = external global i8")
            return f"@{detail}"
        data = detail.hex("\\")
        array = f'[{len(detail)} x i8] c"{data and chr(92)}{data}"'
        line = f"@data{len(self.declarations)} = private constant {array}, align {_ALIGNMENT}"
        return self.declarations.setdefault(detail, line).partition(" ")[0]

    def _allocate(self, type: Type, detail: int) -> str:
        return self.assign(f"alloca [{detail} x i8], align {_ALIGNMENT if detail >= 4 * _ALIGNMENT else 16}")

    def _offset(self, type: Type, pointer: Reg, index: Reg, detail: Type) -> str:
        return self.assign(f"getelementptr {_spell(detail)}, {self.typed(pointer)}, {self.typed(index)}")

    def masked(
        self, verbs: tuple[str, str], type: Type, pointer: Reg, mask: Reg | None
    ) -> tuple[str, list[str]]:
        name = f"llvm.masked.{verbs[pointer.type.lanes > 1]}.{_suffix(type)}.{_suffix(pointer.type)}"
        lanes = f"<{type.lanes} x i1> splat (i1 true)" if mask is None else self.typed(mask)
        return name, [f"{_spell(pointer.type)} align 1 {self.name(pointer)}", lanes]

    def is_half_a_register(self, type: Type, pointer: Reg) -> bool:
        return self.target is AVX512 and (type.bits, type.lanes, pointer.type.lanes) == (8, 8, 1)

    def widened_mask(self, mask: Reg) -> Reg:
        """LLVM 22 would do this by a `kmovb`, which it drops when it spills, so that stray lanes are on."""
        bits = self.assign(f"zext i8 {self.assign(f'bitcast {self.typed(mask)} to i8')} to i16")
        opaque = self.assign(f'call i16 asm "", "=r,0"(i16 {bits})')
        return self.named(self.assign(f"bitcast i16 {opaque} to <16 x i1>"), mask, mask.type.vector(16))

    def resized(self, x: Reg, lanes: int) -> Reg:
        type, picks = x.type.vector(lanes), tuple(lane % x.type.lanes for lane in range(lanes))
        return x if type == x.type else self.named(self._shuffle(type, x, x, picks), x, type)

    def named(self, name: str, neighbour: Reg, type: Type) -> Reg:
        reg = Reg(neighbour.function, type, neighbour.depth)
        self.names[reg] = name
        return reg

    def _load(self, type: Type, pointer: Reg, mask: Reg | None = None, *, detail: None) -> str:
        # Weights are read where they lie in a model file, at any alignment.
        if mask is None and pointer.type.lanes == 1:
            return self.assign(f"load {_spell(type)}, {self.typed(pointer)}, align 1")
        if mask is not None and self.is_half_a_register(type, pointer):
            wide = self._load(type.vector(16), pointer, self.widened_mask(mask), detail=None)
            return self.name(self.resized(self.named(wide, mask, type.vector(16)), 8))
        name, args = self.masked(("load", "gather"), type, pointer, mask)
        return self.invoke(name, type, *args, f"{_spell(type)} zeroinitializer")

    def _store(self, type: None, pointer: Reg, value: Reg, mask: Reg | None = None, *, detail: None) -> None:
        if mask is None and pointer.type.lanes == 1:
            self.lines.append(
                f"store {self.typed(value)}, {self.typed(pointer)}, align {value.type.bits // 8}"
            )
        elif mask is not None and self.is_half_a_register(value.type, pointer):
            self._store(None, pointer, self.resized(value, 16), self.widened_mask(mask), detail=None)
        else:
            name, args = self.masked(("store", "scatter"), value.type, pointer, mask)
            self.invoke(name, None, self.typed(value), *args)

    def _prefetch(self, type: None, pointer: Reg, detail: None) -> None:
        self.invoke("llvm.prefetch.p0", None, self.typed(pointer), "i32 0", "i32 2", "i32 1")

    def _call(self, type: Type | None, *args: Reg, detail: str) -> str:
        return self.invoke(detail, type, *map(self.typed, args))

    def _call_pointer(self, type: Type | None, callee: Reg, *args: Reg, detail: None) -> str:
        return self.invoke(self.name(callee), type, *map(self.typed, args))

    def _return(self, type: None, *value: Reg, detail: None) -> None:
        self.lines.append(f"ret {self.typed(*value) if value else 'void'}")
        self.start(self.fresh())

    def _atomic_load(self, type: Type, pointer: Reg, detail: None) -> str:
        return self.assign(f"load atomic i64, {self.typed(pointer)} seq_cst, align 8")

    def _atomic(self, type: Type, pointer: Reg, value: Reg, detail: str) -> str:
        return self.assign(f"atomicrmw {detail} {self.typed(pointer)}, {self.typed(value)} seq_cst")

    def _pause(self, type: None, detail: None) -> None:
        if self.target.name == "neon":
            self.invoke("llvm.aarch64.hint", None, "i32 1")
        else:
            self.invoke("llvm.x86.sse2.pause", None)
