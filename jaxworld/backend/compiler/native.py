"""LLVM modules to machine code.

Run as a script, this file is a worker process: it answers each request on its input, a level of optimisation
in one byte and then a module, with an object file on its output.
It imports nothing else of jaxworld, so that it starts at once.
"""

import functools
import sys
from typing import IO, NamedTuple

import llvmlite.binding as llvm

_LENGTH_BYTES = 8


class Target(NamedTuple):
    """The processor to compile for, as LLVM names it."""

    triple: str
    processor: str
    features: str

    @property
    def has_permute(self) -> bool:
        """Whether it has AVX-512."""
        return "+avx512f" in self.features.split(",")


@functools.cache
def host() -> Target:
    """Returns this machine's processor."""
    return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten())


def target_machine(target: Target, level: int = 2) -> llvm.TargetMachine:
    """Returns LLVM's target machine at an optimisation level."""
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(target.triple).create_target_machine(
        target.processor, target.features, opt=level, reloc="pic", codemodel="small", jit=True
    )


def compile_module(text: str, target: Target, level: int = 2) -> bytes:
    """Returns a module's object file. The code is already vectorised, so LLVM's slow vectorisers are left out."""
    machine = target_machine(target, level)
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.triple = machine.triple
        module.data_layout = str(machine.target_data)
        module.verify()
        tuning = llvm.create_pipeline_tuning_options(speed_level=level)
        tuning.loop_unrolling = tuning.loop_interleaving = tuning.loop_vectorization = tuning.slp_vectorization = False
        builder = llvm.create_pass_builder(machine, tuning)
        builder.getModulePassManager().run(module, builder)
        return machine.emit_object(module)


def send(stream: IO[bytes], message: bytes) -> None:
    """Writes one message, with its length first."""
    stream.write(len(message).to_bytes(_LENGTH_BYTES) + message)
    stream.flush()


def receive(stream: IO[bytes]) -> bytes:
    """Reads one message. Returns empty bytes once the other side has gone."""
    length = int.from_bytes(stream.read(_LENGTH_BYTES))
    message = stream.read(length)
    return message if len(message) == length else b""


if __name__ == "__main__":
    while request := receive(sys.stdin.buffer):
        send(sys.stdout.buffer, compile_module(request[1:].decode(), Target(*sys.argv[1:]), level=request[0]))
